"""Writes a C program of random loops, from a seed: python3 loop_generator.py SEED > loops.c

Link it with programs/support.c. It prints a line for each function, or for those that its
arguments name. All functions start from the same data, so each can be run alone.

It has no undefined behaviour. Arithmetic is unsigned, expressions have no side effects, and every
index is reduced to its array's length, or is a key, which is always in range. Pointers of different
types overlap only if those types are `may_alias`.
"""

import random
import sys
from dataclasses import dataclass

# Each pointer has SPAN bytes, and starts within SLACK of the start of one of two zones.
SPAN = 2 << 20
SLACK = 64 << 10
KEY_LIMIT = SPAN // 8
KEY_SLACK = 16 << 10

PRELUDE = f"""\
#include <string.h>
#include "support.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;
#define LOOSE(type) typedef type __attribute__((may_alias, aligned(1))) loose_##type
LOOSE(u8); LOOSE(u16); LOOSE(u32); LOOSE(u64); LOOSE(f32); LOOSE(f64);
typedef u32 __attribute__((may_alias)) word;
#define RECORD(name, size, ...) \\
  typedef struct __VA_ARGS__ {{ u64 w; u32 x; u16 y; u8 z; u8 rest[size - 15]; }} name
RECORD(small, 24);
RECORD(large, 200);
RECORD(loose_small, 19, __attribute__((packed, may_alias)));
RECORD(loose_large, 131, __attribute__((packed, may_alias)));

/* Which of two NaNs a sum gives is up to the compiler. */
static inline f64 tame(f64 x) {{ return x > -1e9 && x < 1e9 ? x : 1.5; }}

enum {{ ZONE = {SPAN + SLACK}, KEY_LIMIT = {KEY_LIMIT}, KEYS = {KEY_LIMIT + KEY_SLACK} }};
"""

MAIN = """
static int is_chosen(char** argv, const char* name) {{
  for (char** word = argv + 1; *word; ++word) {{
    if (strcmp(*word, name) == 0) return 1;
  }}
  return !argv[1];
}}

int main(int argc, char** argv) {{
  char* data = random_pages(2 * ZONE, {seed});
  u32* keys = 0;
  u64 sums[2];
#define RUN(rewrites_keys, name, ...)                         \\
  if (is_chosen(argv, #name)) {{                               \\
    if (!keys) keys = random_keys(KEYS, KEY_LIMIT, {seed});   \\
    send_away(keys, KEYS * sizeof *keys);                     \\
    send_away(data, 2 * ZONE);                                \\
    const u64 result = name(__VA_ARGS__);                     \\
    sums[0] = digest_and_reset(data, 2 * ZONE, {seed});       \\
    sums[1] = digest(keys, KEYS * sizeof *keys);              \\
    report(#name, result, sums, sizeof sums);                 \\
    if (rewrites_keys) keys = 0;                              \\
  }}
{runs}
}}
"""

SCALARS = {"u8": 1, "u16": 2, "u32": 4, "u64": 8, "f32": 4, "f64": 8}
RECORDS = {"small": 24, "large": 200, "loose_small": 19, "loose_large": 131}
SIZES = SCALARS | {f"loose_{name}": size for name, size in SCALARS.items()} | RECORDS


@dataclass
class Pointer:
    name: str
    type: str
    zone: int
    offset: int

    @property
    def size(self):
        return SIZES[self.type]

    @property
    def length(self):
        return SPAN // self.size

    @property
    def is_float(self):
        return self.type.endswith(("f32", "f64"))


class Function:
    """One function, which is sure to have its `feature` and may have others."""

    def __init__(self, seed, number, feature):
        self.dice = random.Random(f"{seed} {number}")
        self.name = f"loop_{number}_{feature}"
        self.feature = feature
        self.pointers = self.choose_pointers()
        self.rewrites_keys = False
        # The loop variables in scope, and the names that hold an iteration's own values.
        self.counters = []
        self.names = 0
        self.body = getattr(self, feature)() if feature in SHAPES else self.flat()

    def pick(self, *choices):
        return self.dice.choice(choices)

    def chance(self, odds):
        return self.dice.random() < odds

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def choose_pointers(self):
        is_loose = self.feature == "straddle" or self.chance(0.5)
        types = [name for name in SIZES if name.startswith("loose") == is_loose]
        if self.feature == "floats":
            types = [name for name in types if name.endswith(("f32", "f64"))]
        elif self.feature == "struct_copy":
            types = [name for name in types if name in RECORDS]
        elif self.feature.startswith("overwrite"):
            types = [name for name in types if name not in RECORDS]
        zone_types = [self.pick(*types), self.pick(*types)]
        pointers = []
        for name, zone in zip("abc", (0, self.pick(0, 0, 1), self.pick(0, 1, 1)), strict=True):
            kind = self.pick(*types) if is_loose else zone_types[zone]
            offset = self.pick(0, 0, 0, 1, 3, 8, 61, self.dice.randrange(SLACK // 200))
            pointers.append(Pointer(name, kind, zone, offset * (1 if is_loose else SIZES[kind])))
        return pointers

    def pointer(self):
        return self.pick(*self.pointers)

    # Expressions. All are of type u64, or convert to it.

    def counter(self):
        return f"(u64){self.pick(*self.counters, self.counters[-1])}"

    def key(self):
        """Few distinct keys, so that the accesses of one body meet."""
        near = f"{self.counters[-1]} + {self.pick(1, 2, 700)}"
        return self.pick(*[f"k[{self.counters[-1]}]"] * 4, f"m[{self.counters[-1]}]", f"k[{near}]")

    def index(self, pointer, kind=None):
        kind = kind or self.pick(*["key"] * 8, "hash", "counter", "loaded", "two_level")
        if self.feature in INDEXES and self.chance(0.5):
            kind = self.feature
        return self.index_of_kind(pointer, kind)

    def index_of_kind(self, pointer, kind):
        scale = max(1, 8 // pointer.size)
        if kind in ("key", "two_level"):
            key = self.key() if kind == "key" else f"m[{self.key()}]"
            if pointer.size > 8:
                return f"{key} / {-(-KEY_LIMIT // pointer.length)}"
            return key if scale == 1 else f"{key} * {scale} + {self.dice.randrange(scale)}"
        other = self.pointer()
        loaded = self.load(other, self.index_of_kind(other, "key"))
        expression = {
            "counter": self.counter(),
            "hash": f"{self.counter()} * 0x9e3779b97f4a7c15 >> 40",
            "loaded": f"{loaded} * 4099",
            "stride": f"{self.counter()} * {self.pick(256, 520, 4096, 4168) // pointer.size}",
            "division": self.pick(
                f"{self.key()} * 977ul / ({self.key()} % 7 + 1)",
                f"(u64)((int){self.key()} * -31 / (int)(n % 5 + 2))",
                f"{self.key()} * 8191ul % (n * 400)",
            ),
        }[kind]
        return f"({expression}) % {pointer.length}"

    def place(self, pointer, index=None):
        field = f".{self.pick(*'wxyz')}" if pointer.type in RECORDS else ""
        return f"{pointer.name}[{index or self.index(pointer)}]{field}"

    def load(self, pointer, index=None):
        place = self.place(pointer, index)
        return f"(u64)(int64_t)(tame({place}) * 64)" if pointer.is_float else f"(u64){place}"

    def value(self):
        if self.chance(0.3):
            return f"({self.load(self.pointer())} {self.pick(*'+^-')} {self.counter()})"
        return self.pick(self.counter(), "sum", f"({self.key()} * 3ul + 1)")

    def condition(self, one_in=None):
        one_in = one_in or self.pick(2, 3, 10)
        loaded = f"({self.load(self.pointer())} + {self.counter()})"
        return f"{self.pick(self.key(), self.counter(), loaded, 'sum')} % {one_in} == 1"

    def sometimes(self, statement):
        """Often, or so seldom that whole strips pass without it."""
        is_rare = self.feature.startswith("rare") or self.chance(0.3)
        one_in = self.pick(301, 1103) if is_rare else self.pick(2, 17)
        return f"if ({self.counter()} % {one_in} == {one_in // 2}) {statement}"

    def store(self, pointer, value, index=None):
        value = f"({value}) % 4096 * 0.25" if pointer.is_float else value
        return f"{self.place(pointer, index)} = {value};"

    # Statements.

    def read(self):
        return f"sum = sum * 31 + {self.load(self.pointer())};"

    def blind_store(self):
        return self.store(self.pointer(), self.value())

    def update(self):
        pointer = self.pointer()
        place = self.place(pointer)
        if pointer.is_float:
            return f"{place} = tame({place}) * 0.5 + {self.value()} % 1024;"
        return f"{place} = {place} * {self.pick(1, 3)}ul + {self.value()};"

    def floats(self):
        return f"real = real * 0.5 + tame({self.place(self.pointer())}); {self.update()}"

    def store_and_undo(self):
        """Leaves a byte as it was, after another store may have changed it."""
        at, old = self.fresh("at"), self.fresh("old")
        start = f"u8* {at} = (u8*)&{self.element()}; u8 {old} = *{at};"
        return f"{{ {start} *{at} = ~{old}; {self.update()} *{at} = {old}; }}"

    def rewritten_keys(self):
        self.rewrites_keys = True
        ahead = f"{self.counters[-1]} + {self.pick(1, 2, 40, 900)}"
        target = self.pick(f"k[{ahead}]", f"m[{ahead}]", f"m[{self.key()} % 4096]")
        return f"{target} = ({self.value()} * 40503) % KEY_LIMIT; {self.update()}"

    def element(self, pointer=None):
        pointer = pointer or self.pointer()
        return f"{pointer.name}[{self.index(pointer)}]"

    def straddle(self):
        """Across the end of a line or a page, whatever the pointer's own offset."""
        pointer, unit = self.pointer(), self.pick(64, 4096)
        kind = self.pick("u16", "u32", "u64")
        edge = f"({self.key()} * 8 / {unit} % {SPAN // unit - 3} + 2) * {unit}"
        offset = f"{edge} - {pointer.offset % unit + self.dice.randrange(1, SCALARS[kind])}"
        place = f"*(loose_{kind}*)((char*){pointer.name} + ({offset}))"
        return f"sum += {place}; {place} += {self.value()} * 0x0101010101010101;"

    def struct_copy(self):
        to = self.pointer()
        source = self.pick(*(other for other in self.pointers if other.type == to.type))
        start, saved = self.element(to), self.fresh("saved")
        # Assignment allows no partial overlap, so the bytes go by way of a variable.
        fetch = f"{to.type} {saved}; memcpy(&{saved}, &{self.element(source)}, {to.size});"
        put = f"{start} = {saved};" if to.type in RECORDS else self.blind_store()
        some = f"{self.key()} % {to.size + 1}"
        return self.pick(
            f"{{ {fetch} {put} }}",
            f"{{ {fetch} memcpy(&{start}, &{saved}, {to.size}); }}",
            f"memmove(&{start}, &{self.element(source)}, {self.pick(to.size, some)});",
            f"memset(&{start}, (u8){self.value()}, {self.pick(to.size, some)});",
        )

    def conditional(self):
        otherwise = self.pick("", f" else {{ {self.simple()} }}", " else continue;")
        return f"if ({self.condition()}) {{ {self.simple()} }}{otherwise}"

    def early_exit(self):
        late = f"{self.counters[0]} > n / {self.pick(2, 3)}"
        leave = self.pick("break;", "goto done;", f"return sum + {self.counter()};")
        return f"if ({late} && {self.condition(199)}) {leave}"

    def call(self):
        element, first = self.element(), self.pointers[0]
        offset = f"({self.index(first)}) * {first.size}"
        return self.sometimes(
            self.pick(
                f"sum += peek(&{element});",
                f"sum += poke(&{element}, {self.value()});",
                f"sum += poke_remembered({offset}, {self.value()});",
            )
        )

    rare_call = call

    def volatile(self):
        place = f"*(volatile u8*)&{self.element()}"
        return self.sometimes(self.pick(f"sum += {place};", f"{place} = {self.value()};"))

    def atomic(self):
        word = f"(word*)((uintptr_t)&{self.element()} & ~3ul)"
        return self.sometimes(
            self.pick(
                f"sum += __atomic_fetch_add({word}, {self.value()}, __ATOMIC_RELAXED);",
                f"sum += __atomic_load_n({word}, __ATOMIC_ACQUIRE);",
                f"__atomic_store_n({word}, {self.value()}, __ATOMIC_RELEASE);",
                "__atomic_thread_fence(__ATOMIC_SEQ_CST);",
            )
        )

    def simple(self):
        return self.pick(self.read, self.update, self.update, self.blind_store)()

    def statements(self):
        chosen = [self.simple() for _ in range(self.pick(1, 1, 2))]
        if self.feature in STATEMENTS:
            chosen.append(getattr(self, self.feature)())
        if self.chance(0.3):
            chosen.append(getattr(self, self.pick(*STATEMENTS))())
        self.dice.shuffle(chosen)
        return chosen

    # Loops. No counter exceeds a few thousand, so any of them can index the keys.

    def loop(self, body, first="0", end="n"):
        """`body` is called with the new counter in scope."""
        name, kind = self.fresh("i"), self.pick("int", "u32", "size_t", "long")
        head = self.pick(
            *[f"{kind} {name} = {first}; {name} < {end}; ++{name}"] * 3,
            f"{kind} {name} = {first}; {name} < {end}; {name} += 2",
            f"{kind} {name} = {end}; {name}-- > {first};",
        )
        self.counters.append(name)
        lines = [f"  {line}" for line in body()]
        self.counters.pop()
        return [f"for ({head}) {{", *lines, "}"]

    def flat(self):
        return self.loop(self.statements)

    def nest(self, depth):
        """Rows of a data-dependent length, often none, as in a sparse matrix."""
        if depth == 1:
            return self.statements()
        first, end, outer = self.fresh("first"), self.fresh("end"), self.counters[-1]
        length = self.pick(self.key(), self.load(self.pointer()))
        return [
            f"const int {first} = {outer} * 2, {end} = {first} + {length} % 5;",
            *self.loop(lambda: self.nest(depth - 1), first, end),
            *([self.simple()] if self.chance(0.5) else []),
        ]

    def two_deep(self):
        return self.loop(lambda: self.nest(2), end="n / 2")

    def three_deep(self):
        return self.loop(lambda: self.nest(3), end="n / 4")

    def long_rows(self):
        """The strips end inside the inner loop."""
        return self.loop(lambda: self.loop(self.statements, end="n / 2"), end="2")

    def neighbours(self):
        """The same bounds invite fusion, which only some pairs allow."""
        lines = []
        for body in (self.update, self.simple, self.read):
            self.counters = ["i"]
            lines += ["for (int i = 0; i < n; ++i) {", f"  {body()}", "}"]
        return lines

    def independent_neighbours(self):
        a, b, _ = self.pointers
        a.zone, b.zone, self.pointers = 0, 1, [a, b]
        self.counters = ["i"]
        stores = (self.store(one, f"{self.key()} + 1", self.index(one, "key")) for one in (a, b))
        return [f"for (int i = 0; i < n; ++i) {store}" for store in stores]

    def chase(self):
        pointer = self.pointer()

        def body():
            following = f"{self.load(pointer, 'at')} * 4099 + {self.counter()}"
            change = self.pick("", self.store(pointer, "at + sum", "at"), self.simple())
            step = f"u64 next = ({following}) % {pointer.length};"
            return [step, change, "sum += at = next;"]

        return ["u64 at = 0;", *self.loop(body, end="n / 4")]

    def overwritten(self, value, guard="", step=1):
        """Most of `a`, from and to the middle of a page. Later reads show what was lost."""
        a = self.pointers[0]
        first, end = self.dice.randrange(2000), a.length - self.dice.randrange(2000)
        end = f"{end - 4096} + n"
        head = f"for (size_t i = {first}; i < {end}; i += {step})"
        return [f"{head} {{ {guard}{self.store(a, value, 'i')} }}", *self.flat()]

    def overwrite(self):
        return self.overwritten(self.pick("i * 7", "0", "n"))

    def overwrite_by_memset(self):
        first = self.dice.randrange(5000)
        size = f"{SPAN - 10000} + n"
        return [f"memset((char*)a + {first}, {self.pick(0, 'n')}, {size});", *self.flat()]

    def overwrite_from(self, source):
        shift = self.pick(0, 1, 5000)
        index = self.pick(f"(i + {shift}) % {source.length}", f"k[i % 64] % {source.length}")
        if source.size == self.pointers[0].size and self.chance(0.6):
            index = "i"
        return self.overwritten(f"{self.load(source, index)} + 1")

    def overwrite_from_elsewhere(self):
        self.pointers[2].zone = 1
        self.retype()
        return self.overwrite_from(self.pointers[2])

    def overwrite_from_overlap(self):
        self.pointers[1].zone = 0
        self.retype()
        return self.overwrite_from(self.pointers[1])

    def retype(self):
        """Gives all pointers one type, so that they may be in any zones."""
        for pointer in self.pointers:
            pointer.type = self.pointers[0].type
            if not pointer.type.startswith("loose"):
                pointer.offset -= pointer.offset % pointer.size

    def overwrite_with_exit(self):
        half = self.pointers[0].length // 2
        return self.overwritten("i", f"if (i > {half} && k[i % 4096] % 64 == 1) break; ")

    def overwrite_with_gaps(self):
        if self.chance(0.5):
            return self.overwritten("i", step=2)
        return self.overwritten("i", "if (k[i % 64] % 8 != 1) ")

    def definition(self):
        def parameter(pointer):
            is_alone = [other.zone for other in self.pointers].count(pointer.zone) == 1
            qualifier = " restrict" if is_alone and self.chance(0.6) else ""
            return f"{pointer.type}*{qualifier} {pointer.name}"

        parameters = ", ".join([*map(parameter, self.pointers), "u32* k", "u32* m", "int n"])
        body = "".join(f"  {line}\n" for line in self.body if line)
        setup = "  remember(a);\n" if "poke_remembered" in body else ""
        return (
            f"__attribute__((noinline)) u64 {self.name}({parameters}) {{\n"
            f"  u64 sum = 1;\n  f64 real = 0;\n{setup}{body}"
            "done:\n  return sum + (u64)(int64_t)(real * 1024);\n}\n"
        )

    def invocation(self):
        places = [f"(void*)(data + {one.zone} * ZONE + {one.offset})" for one in self.pointers]
        first = self.dice.randrange(KEY_SLACK // 2)
        keys = [f"keys + {first}", f"keys + {first + self.pick(0, 1, 33, 4000)}"]
        # Over two strips, or now and then less than one.
        count = self.dice.randrange(2100, 2600) if self.chance(0.9) else self.pick(1, 7, 300)
        words = [int(self.rewrites_keys), self.name, *places, *keys, count]
        return f"  RUN({', '.join(map(str, words))})"


STATEMENTS = [
    "read",
    "update",
    "blind_store",
    "floats",
    "store_and_undo",
    "rewritten_keys",
    "straddle",
    "struct_copy",
    "conditional",
    "early_exit",
    "call",
    "rare_call",
    "volatile",
    "atomic",
]
INDEXES = ["two_level", "loaded", "stride", "division"]
SHAPES = [
    "two_deep",
    "three_deep",
    "long_rows",
    "neighbours",
    "independent_neighbours",
    "chase",
    "overwrite",
    "overwrite_by_memset",
    "overwrite_from_elsewhere",
    "overwrite_from_overlap",
    "overwrite_with_exit",
    "overwrite_with_gaps",
]


def generate(seed):
    """The source of a program with one function for each feature."""
    features = STATEMENTS + INDEXES + SHAPES
    functions = [Function(seed, number, feature) for number, feature in enumerate(features)]
    definitions = [function.definition() for function in functions]
    runs = "\n".join(function.invocation() for function in functions)
    return "\n".join([PRELUDE, *definitions, MAIN.format(seed=seed, runs=runs)])


if __name__ == "__main__":
    print(generate(int(sys.argv[1])), end="")
