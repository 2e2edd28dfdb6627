// Whole functions, interpreted to their ends with no guess. This is also the only check of the
// AVX-512 rules on a processor that lacks them.

#include <dlfcn.h>

#include <optional>
#include <random>

#include "runahead/code_cache.h"
#include "tests/runahead/cpu.h"
#include "tests/runahead/own_pages.h"
#include "tests/runahead/run_block.h"
#include "tests/runahead/subjects.h"
#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

constexpr std::array<std::size_t, 27> kSizes{0,   1,   2,   3,   4,   7,   8,   9,    15,
                                             16,  17,  31,  32,  33,  63,  64,  65,   127,
                                             129, 200, 240, 257, 400, 513, 700, 1500, 5000};

/// One call. Vectors, masks, flags and the other registers start unknown, as they do in a real run.
class Call {
 public:
  explicit Call(auto* function, auto... arguments) {
    State state;
    const std::array<std::uint64_t, 3> words{word_of(arguments)...};
    state.registers[rdi] = Value::of(words[0]);
    state.registers[rsi] = Value::of(words[1]);
    state.registers[rdx] = Value::of(words[2]);
    state.registers[rsp] = Value::of(word_of(&stack_[stack_.size() - 1]));
    state.registers[thread_pointer] = Value::of(Cpu::thread_pointer());
    memory_.begin_run();
    CodeCache code(memory_);
    for (std::uint64_t address = word_of(function); address != 0;) {
      const Block& block = code.at(address).block;
      const Value target = run_block(block, state, memory_);
      if (!target.is_known()) FAIL("lost after " << block.end - word_of(function) << " bytes");
      address = target.bits;
    }
    result_ = state.registers[rax];
  }

  std::uint64_t result(std::uint64_t mask = kAllBits) const {
    REQUIRE(result_.is_known(mask));
    return result_.bits & mask;
  }
  int sign() const {
    const auto number = static_cast<int>(result(UINT32_MAX));
    return (number > 0) - (number < 0);
  }
  /// Whether the call has left `expected` at `place`.
  bool has_left(const char* place, const std::string& expected) {
    std::string bytes(expected.size(), 0);
    std::string known = bytes;
    memory_.read(word_of(place), bytes.size(), bytes.data(), known.data(), 0);
    return bytes == expected && known == std::string(known.size(), '\xff');
  }

 private:
  OwnPages pages_;
  Memory memory_{pages_};
  /// Its last word is the address to return to.
  std::vector<std::uint64_t> stack_ = std::vector<std::uint64_t>(1024);
  Value result_;
};

/// Letters, with two places for operands that often start or end near the end of a page.
struct Text {
  static constexpr std::size_t kSize = 8 * kPageSize;

  Text() {
    for (char& byte : bytes) byte = static_cast<char>('a' + random() % 26);
  }
  char* place(std::size_t page, std::size_t size) {
    const std::array<std::size_t, 3> back{random() % 40, size + random() % 3, random() % kPageSize};
    return &bytes[page * kPageSize - back[random() % back.size()]];
  }
  std::string whole() const { return {bytes.data(), bytes.size()}; }

  static inline std::mt19937 random;
  alignas(kPageSize) std::array<char, kSize> bytes;
};

/// Calls `check(function, text, size)` for each of glibc's implementations of `name`.
void for_each_implementation(const char* name, auto check) {
  struct Implementation {
    const char* name;
    void (*function)();
    bool is_usable;
  };
  const auto list = reinterpret_cast<std::size_t (*)(const char*, Implementation*, std::size_t)>(
      ::dlvsym(RTLD_DEFAULT, "__libc_ifunc_impl_list", "GLIBC_PRIVATE"));
  if (list == nullptr) {
    WARN("skipped: this libc does not list its implementations");
    return;
  }
  std::array<Implementation, 64> all{};
  const std::size_t count = list(name, all.data(), all.size());
  REQUIRE(count > 1);
  Text::random.seed(Catch::rngSeed());
  const Text original;
  for (const Implementation& each : std::span(all).first(count)) {
    // No rule follows pcmpistri, or a copy that runs backwards after std.
    const std::string_view variant = each.name;
    if (variant == "__strcmp_sse42" || variant == "__memmove_erms") continue;
    DYNAMIC_SECTION(variant) {
      for (std::size_t round = 0; round < 3 * kSizes.size(); ++round) {
        const std::size_t size = kSizes[round % kSizes.size()];
        CAPTURE(size);
        Text text = original;
        check(each.function, text, size);
      }
    }
  }
}

/// Makes two strings that are equal, or that differ in one byte. Returns how they compare.
int make_alike(char* one, char* other, std::size_t size) {
  std::memcpy(other, one, size);
  if (size == 0 || Text::random() % 3 == 0) return 0;
  const bool is_less = Text::random() % 2 == 0;
  other[Text::random() % size] = is_less ? '\xf0' : 'A';
  return is_less ? -1 : 1;
}

}  // namespace

TEST_CASE("every memcmp is followed to the right answer") {
  for_each_implementation("memcmp", [](auto function, Text& text, std::size_t size) {
    char* one = text.place(2, size);
    char* other = text.place(6, size);
    const int order = make_alike(one, other, size);
    REQUIRE(Call(function, one, other, size).sign() == order);
  });
}

TEST_CASE("every strcmp is followed to the right answer") {
  for_each_implementation("strcmp", [](auto function, Text& text, std::size_t size) {
    char* one = text.place(2, size);
    char* other = text.place(6, size);
    const int order = make_alike(one, other, size);
    one[size] = other[size] = 0;
    REQUIRE(Call(function, one, other).sign() == order);
  });
}

TEST_CASE("every strlen is followed to the right answer") {
  for_each_implementation("strlen", [](auto function, Text& text, std::size_t size) {
    char* start = text.place(2, size);
    start[-1] = start[size] = 0;
    REQUIRE(Call(function, start).result() == size);
  });
}

TEST_CASE("every memchr is followed to the right answer") {
  for_each_implementation("memchr", [](auto function, Text& text, std::size_t size) {
    char* start = text.place(2, size);
    start[-1] = start[Text::random() % (size + size / 2 + 1)] = '!';
    REQUIRE(Call(function, start, '!', size).result() == word_of(std::memchr(start, '!', size)));
  });
}

TEST_CASE("every memmove is followed to the right bytes") {
  for_each_implementation("memmove", [](auto function, Text& text, std::size_t size) {
    char* source = text.place(3, size);
    char* target = text.place(Text::random() % 2 == 0 ? 3 : 6, size);
    std::string expected = text.whole();
    expected.replace(target - text.bytes.data(), size, source, size);
    Call call(function, target, source, size);
    REQUIRE(call.result() == word_of(target));
    REQUIRE(call.has_left(text.bytes.data(), expected));
  });
}

TEST_CASE("every memset is followed to the right bytes") {
  for_each_implementation("memset", [](auto function, Text& text, std::size_t size) {
    char* target = text.place(2, size);
    std::string expected = text.whole();
    expected.replace(target - text.bytes.data(), size, size, '!');
    Call call(function, target, '!', size);
    REQUIRE(call.result() == word_of(target));
    REQUIRE(call.has_left(text.bytes.data(), expected));
  });
}

TEST_CASE("hashes are followed to the right answer") {
  using namespace subjects;
  const auto [name, hash] = GENERATE(table<const char*, Word (*)(const char*, std::size_t)>({
      {"XXH3", xxh3},
      {"XXH64", xxh64},
      {"std::hash", standard_hash},
      {"CRC32C", crc32c},
      {"SipHash", siphash},
  }));
  Text text;
  for (const std::size_t size : kSizes) {
    CAPTURE(name, size);
    const char* start = text.place(2, size);
    // First, so that the dynamic linker has bound what it calls.
    const Word expected = hash(start, size);
    REQUIRE(Call(hash, start, size).result() == expected);
  }
}

}  // namespace far::runahead::test
