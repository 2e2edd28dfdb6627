"""Each step of the compiler shows in the report, in the code, and in the job's counters."""

import json
import re
import subprocess

import pytest
from differential import PROGRAMS, build_fixture, run_paged  # noqa: F401
from harness import MIB, program

STEPS = PROGRAMS / "steps.c"
SIZE, COUNT, LINE = 32 * MIB, 30000, 64
RUNTIME = "@far_loops_1"
# The place of each call in the shim's table.
CALLS = {"leave": 16, "turn": 24, "plan": 32, "access": 40, "look": 48, "overwrite": 56, "scan": 64}


class Compiled:
    """The code that far-cc makes of a file, and what it says of it."""

    def __init__(self, source, *flags, **options):
        flags = ["--far-report", "-fverify-intermediate-code", "-O2", *flags]
        command = [program("far-cc"), *flags, "-S", "-emit-llvm", "-o", "-", source]
        run = subprocess.run(command, capture_output=True, text=True, check=True, **options)
        self.source, self.code = source, run.stdout
        self.remarks = re.findall(rf"{source.name}:(\d+):\d+: remark: (.*) \[-Rpass", run.stderr)

    def report(self, loop):
        lines = self.source.read_text().splitlines()
        (number,) = (at for at, line in enumerate(lines, 1) if f"/* {loop} */" in line)
        return " | ".join(text for line, text in self.remarks if int(line) == number)

    def function(self, name):
        pattern = rf"^define [^\n]*@{re.escape(name)}\(.*?^}}"
        found = re.search(pattern, self.code, re.M | re.S)
        return found[0] if found else ""

    def calls(self, name):
        offsets = re.findall(rf"ptr {RUNTIME}, i64 (\d+)\)", self.function(name))
        return {call for call, offset in CALLS.items() if str(offset) in offsets}


@pytest.fixture(scope="module")
def steps():
    return Compiled(STEPS)


@pytest.fixture
def count(far, build):
    """Runs a loop, checks its result against Clang's, and gives the job's counters."""

    def run(*words, source="steps.c", flags=(), local="4M", **options):
        expected = far.plain([build.reference(source, *flags), *words])
        paged = run_paged(
            far, [build.staged(source, "-O2", *flags), *words], local=local, **options
        )
        assert (paged.returncode, paged.stdout) == (0, expected.stdout), paged.stderr
        assert paged.stats["written_bytes"] >= 12 * MIB
        return paged.stats

    return run


def stop_in_first_strip(far, build, local):
    """Returns what gdb says. The table is not sent away, so it leaves only if it does not fit."""
    commands = ["set breakpoint pending on", "break far::shim::loops::StagedRun::plan"]
    commands += ["run", "backtrace", "kill"]
    gdb = ["gdb", "-batch", "-nx", *(f"-ex={each}" for each in commands), "--args"]
    command = [*gdb, build.staged("steps.c", "-O2", "-g"), "indexed"]
    return far.run(command, local, env={"FAR_LOOPS": "always"}, check=False).stdout


def pages_fetched(stats):
    return stats["fetched_bytes"] - stats["line_fetched_bytes"] - stats["merged_bytes"]


@pytest.mark.parametrize(
    ("loop", "reason"),
    [
        ("scanned", "no access is indirect or widely strided"),
        ("atomic", "atomic and volatile accesses go by page, and no other is indirect"),
        ("volatile", "each iteration has a volatile access"),
        ("calling", "each iteration makes a call"),
        ("chase", "each address comes from the one before"),
    ],
)
def test_choose_says_why_it_leaves_a_loop_alone(steps, loop, reason):
    assert steps.report(loop).startswith(f"left to paging: {reason}")
    function = steps.function({"volatile": "changing"}.get(loop, loop))
    assert function and RUNTIME not in function


def test_choose_puts_the_copy_behind_a_test_of_paging(steps, far, build):
    assert f"{RUNTIME} = extern_weak" in steps.code
    assert f"icmp ne ptr {RUNTIME}, null" in steps.function("indexed").replace("icmp eq", "icmp ne")
    said = stop_in_first_strip(far, build, local="200M")
    assert "exited normally" in said and "hit Breakpoint" not in said


def test_choose_gives_a_loop_back_whose_data_is_local(count):
    assert count("local_then_far")["line_fetched_bytes"] > 300 * LINE
    assert count("local_then_far", loops="auto")["line_fetched_bytes"] < 100 * LINE


def test_choose_takes_the_functions_that_a_profile_blames(far, build):
    path = far.directory / "profile.json"
    options = ["--local", "4M", "--min-heap", 0, "--output", path]
    far.plain([program("far"), "profile", *options, "--", build.staged("steps.c", "-O2"), "fused"])
    assert json.loads(path.read_text())["functions"][0]["function"] == "fused"
    profiled = Compiled(STEPS, "--far-profile", path)
    assert "plan" in profiled.calls("fused")
    assert RUNTIME not in profiled.function("two_levels")
    assert "the profile shows little time lost" in profiled.report("two_levels")


def test_choose_takes_only_so_many_loops_without_a_profile(far):
    source = far.directory / "many.c"
    loop = "long s = 0; for (long i = 0; i < n; ++i) s += a[b[i]] * a[b[i + n] + {0}]; return s;"
    names = [f"f{number}" for number in range(160)]
    functions = (f"long f{n}(long* a, int* b, long n) {{ {loop.format(n)} }}\n" for n in range(160))
    source.write_text("".join(functions))
    alone = Compiled(source)
    assert "plan" in alone.calls("f0") and not alone.calls("f159")
    assert "too many such loops to take without a profile" in alone.remarks[-1][1]
    profiled = Compiled(source, env=far.environment({"FAR_CC_FUNCTIONS": "\n".join(names)}))
    assert "plan" in profiled.calls("f159")


def test_choose_takes_the_callees_too(far):
    chosen = Compiled(STEPS, env=far.environment({"FAR_CC_FUNCTIONS": "caller\nscanned"}))
    assert "plan" in chosen.calls("indexed")
    assert not chosen.calls("fused")
    assert chosen.calls("scanned") == {"scan"}
    assert "a range that it reads is fetched in long lines" in chosen.report("scanned")


@pytest.mark.parametrize(("flags", "line", "ways"), [((), 256, 8), (("-DMANY",), 64, 16)])
def test_line_and_ways_follow_the_elements(count, flags, line, ways):
    remarks = Compiled(PROGRAMS / "rows.c", *flags).remarks
    assert any(f"batched by lines of {line} bytes, in {ways} ways" in text for _, text in remarks)
    stats = count(source="rows.c", flags=flags)
    (section,) = stats["sections"]
    assert (section["line_bytes"], section["line_ways"]) == (line, ways)
    assert stats["line_fetched_bytes"] > 3000 * line


def test_line_is_long_for_the_start_of_a_profiled_scan(count, monkeypatch):
    options = {"local": "8M", "config": '[[section]]\nname = "default"\nprefetch = "none"\n'}
    assert count("scanned", **options)["prefetched_bytes"] == 0
    monkeypatch.setenv("FAR_CC_FUNCTIONS", "scanned")
    stats = count("scanned", flags=["-DPROFILED"], **options)
    assert stats["line_fetched_bytes"] == 0 and stats["prefetched_bytes"] > MIB / 4


def test_line_comes_to_a_job_that_has_a_process_already(far, build):
    command = ["sh", "-c", f"{build.staged('steps.c', '-O2')} indexed; true"]
    stats = run_paged(far, command, local="4M").stats
    assert stats["processes"] >= 2 and stats["line_fetched_bytes"] > 0.8 * COUNT * LINE


@pytest.mark.parametrize("way", ["config", "variable"])
def test_line_stays_a_page_where_the_user_says_so(count, way):
    config = '[[section]]\nname = "default"\nline = "4K"\n'
    stats = count("two_levels", **({"config": config} if way == "config" else {"loops": "off"}))
    assert (stats["line_fetched_bytes"], stats["sections"][0]["line_bytes"]) == (0, 4096)


def test_prefetch_and_batch_fetch_many_lines_ahead(steps, count):
    assert "1 load is prefetched" in steps.report("indexed")
    assert steps.calls("indexed") == {"turn", "plan", "access", "leave"}
    assert steps.calls("indexed.far.scout") == {"look"}
    stats = count("indexed", loops="auto")
    assert 0.8 * COUNT * LINE < stats["line_fetched_bytes"] < 2.2 * COUNT * LINE
    assert stats["line_prefetched_bytes"] > 0.5 * COUNT * LINE
    assert stats["line_batches"] < COUNT / 100
    assert pages_fetched(stats) < SIZE / 16


def test_prefetch_is_only_lost_where_the_scout_may_not_read(count):
    stats = count("denied")
    assert stats["line_prefetched_bytes"] == 0 and stats["line_batches"] > 1500


def test_batch_follows_two_levels(count):
    stats = count("two_levels")
    assert stats["line_fetched_bytes"] > 1.5 * COUNT * LINE
    assert stats["line_batches"] < COUNT / 30


def test_fast_math_rounds_a_loop_and_its_copy_alike():
    compiled = Compiled(STEPS, "-ffast-math", "-O3")
    function = compiled.function("rounded")
    assert "plan" in compiled.calls("rounded") and "@llvm.arithmetic.fence" in function
    assert not re.search(r"f(add|mul) fast|x double>", function)
    assert "fast math could round differently" in compiled.report("rounded_rows")


def test_batch_fuses_only_loops_that_are_independent(steps, count):
    assert "fused with the loop before it" in steps.report("fused")
    assert not steps.function("fused.far.scout.1") and "fused" not in steps.report("dependent")
    # With too little room to cache one loop's lines for the next.
    fused, apart = (
        count(loop, local="1M")["line_fetched_bytes"] for loop in ("fused", "dependent")
    )
    assert fused < 0.8 * apart


def test_native_loads_use_a_line_through_its_window(count):
    function = Compiled(PROGRAMS / "rows.c").function("sum_of")
    blocks = [block for block in function.split("\n\n") if f"{RUNTIME}, i64 40)" in block]
    # The keys and the row each call the shim only in a block that a test can skip.
    assert len(blocks) == 2 and not any("inttoptr" in block for block in blocks)
    # One fetch for a row's 64 loads.
    assert 0 < count(source="rows.c")["line_fetched_bytes"] <= 10000 * 256


def test_evict_fetches_no_line_that_is_only_written(steps, count):
    assert "1 store sends only its bytes" in steps.report("blind")
    stats = count("blind")
    assert stats["line_fetched_bytes"] == 0
    assert pages_fetched(stats) < SIZE / 16


def test_evict_fetches_no_range_that_is_overwritten(steps, count):
    assert "a range that it overwrites is not fetched" in steps.report("overwritten")
    assert steps.calls("overwritten") == steps.calls("shifted") == {"overwrite"}
    assert count("overwritten")["fetched_bytes"] < SIZE / 8
    assert count("shifted")["fetched_bytes"] > SIZE * 0.9


def test_evict_fetches_nothing_for_a_fill_or_a_copy_but_its_source(steps, count):
    assert steps.calls("filled") == steps.calls("copied") == {"overwrite"}
    assert count("filled")["fetched_bytes"] < SIZE / 8
    assert SIZE * 0.4 < count("copied")["fetched_bytes"] < SIZE * 0.7
    assert count("moved")["fetched_bytes"] > SIZE * 0.9


def test_evict_keeps_part_of_a_strided_loop_that_does_not_fit(count):
    lines = SIZE // 512 * LINE
    assert lines < count("fields_again")["line_fetched_bytes"] < 8 * lines * 0.6


def test_fields_fetches_one_line_of_each_record(steps, count):
    assert "2 strides' lines go first" in steps.report("fields")
    stats = count("fields")
    assert stats["line_fetched_bytes"] > SIZE / 10
    assert stats["fetched_bytes"] < SIZE / 3


def test_threads_each_batch_their_own_lines(count):
    stats = count("threads")
    assert stats["line_fetched_bytes"] > 0.8 * COUNT * LINE
    assert stats["line_batches"] < COUNT / 50


@pytest.mark.parametrize("loop", ["atomic", "volatile"])
def test_threads_leaves_atomic_and_volatile_accesses_to_pages(count, loop):
    stats = count(loop)
    assert stats["line_fetched_bytes"] == 0
    assert pages_fetched(stats) > 800 * 4096


def test_a_staged_loop_keeps_its_lines_and_variables_for_a_debugger(far, build):
    call = r"in indexed \(nodes=0x\w+, keys=0x\w+, count=\S*30000\)\s+at \S*steps.c:(\d+)"
    line = int(re.search(call, stop_in_first_strip(far, build, local="24M"))[1])
    assert "/* indexed */" in STEPS.read_text().splitlines()[line - 1]


@pytest.mark.parametrize("flags", ["-O0", "-fsanitize=address", "-ffp-model=strict"])
def test_some_builds_are_left_as_they_are(flags):
    compiled = Compiled(STEPS, flags)
    assert RUNTIME not in compiled.code
    assert compiled.report("indexed").startswith("left to paging: ")
