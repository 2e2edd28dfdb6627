// What an Explorer learns from its walks: steady values, calls to skip, and the ends of chains.

#include "tests/runahead/program.h"
#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

/// More than an Explorer needs for any lesson here.
constexpr int kManyRuns = 40;

void hide(Program& program, const Places& places) {
  for (const std::size_t place : places) program.pages.hidden.insert(page_of(program.page(place)));
}

/// How many of those pages a new run reads.
std::size_t count_reads(Program& program, const Places& places, const auto& run) {
  program.pages.were_read.clear();
  run();
  return std::ranges::count_if(places, [&](std::size_t place) {
    return program.pages.were_read.contains(page_of(program.page(place)));
  });
}

}  // namespace

TEST_CASE("a load is guessed only from a value that it has given many times in a row") {
  constexpr std::uint64_t kLoad = 0x401000;
  const auto values = std::make_unique<LastValues>();
  values->complete(kLoad, Value::of(5));
  CHECK_FALSE(values->complete(kLoad, {}).is_known());
  for (int time = 0; time < 100; ++time) values->complete(kLoad, Value::of(5));
  CHECK(values->complete(kLoad, {}).is_known());
  CHECK(values->complete(kLoad, {}).bits == 5);
  // The second may share its place.
  for (const std::uint64_t other : {kLoad + 1, kLoad + (1U << 24U)})
    CHECK_FALSE(values->complete(other, {}).is_known());
  CHECK(values->complete(kLoad, Value::of(6)).bits == 6);
  CHECK_FALSE(values->complete(kLoad, {}).is_known());
}

TEST_CASE("a missing record's steady length keeps the walk going") {
  constexpr std::size_t kPresent = 24;
  const bool is_steady = GENERATE(true, false);
  Program program;
  Word* record = program.table();
  for (std::size_t number = 0; number < kPresent; ++number) {
    program.show({number * 2});
    *record = 2 * kWordsInPage + (is_steady ? 0 : number % 2);
    record += *record;
  }
  CHECK(program.run(subjects::skip_records, program.table(), kPresent + 4) ==
        (is_steady ? Places{48, 50, 52, 54} : Places{48}));
}

TEST_CASE("a costly call is skipped only if it has no bearing on the misses") {
  const bool computes_address = GENERATE(false, true);
  const Places places = scattered(40);
  std::vector<Word> indexes = indexes_in(places);
  for (std::size_t i = 0; computes_address && i < indexes.size(); ++i)
    indexes[i] ^= subjects::stir(i);
  Program program;
  program.request.most_pages = places.size();
  const auto run = [&](std::uint64_t most_steps) {
    program.request.most_steps = most_steps;
    return program.run(computes_address ? subjects::sum_by_stirring : subjects::sum_and_stir,
                       program.table(), indexes.data(), indexes.size());
  };
  // The calls alone take over 80,000.
  constexpr std::uint64_t kFewSteps = 30'000;
  constexpr std::uint64_t kPlenty = 10'000'000;
  REQUIRE(run(kPlenty) == places);
  REQUIRE(run(kFewSteps).size() < places.size() / 2);

  for (int lesson = 0; lesson < kManyRuns; ++lesson) {
    REQUIRE(run(kPlenty) == places);
    program.explorer.learn_shortcuts();
  }
  CHECK((run(kFewSteps) == places) == !computes_address);
}

TEST_CASE("a skipped call is made again once the misses depend on it") {
  const Code code{
      // push rbx; push rbp; push r12; push r13; mov rbx, rdi; mov rbp, rsi; mov r12, rdx
      0x53, 0x55, 0x41, 0x54, 0x41, 0x55, 0x48, 0x89, 0xfb, 0x48, 0x89, 0xf5, 0x49, 0x89, 0xd4,
      // again: mov rdi, [rbp]; call r14; and rax, r12; xor rax, [rbp + 8]; mov rax, [rbx + rax * 8]
      0x48, 0x8b, 0x7d, 0x00, 0x41, 0xff, 0xd6, 0x4c, 0x21, 0xe0, 0x48, 0x33, 0x45, 0x08, 0x48,
      0x8b, 0x04, 0xc3,
      // add rbp, 16; jmp again
      0x48, 0x83, 0xc5, 0x10, 0xeb, 0xe8};
  const Places places = scattered(40);
  Program program;
  program.request.most_pages = places.size();
  program.request.registers.general[r8 + 6] = word_of(subjects::stir);
  // `mask` is the part of the call's result that goes into each index.
  const auto run = [&](Word mask, std::uint64_t most_steps) {
    std::vector<Word> pairs;
    for (const Word index : indexes_in(places))
      pairs.insert(pairs.end(), {index, index ^ (subjects::stir(index) & mask)});
    pairs.resize(pairs.size() * 2);
    program.request.most_steps = most_steps;
    const Places named = program.run(code.data(), program.table(), pairs.data(), mask);
    program.explorer.learn_shortcuts();
    return named;
  };
  for (int lesson = 0; lesson < 3; ++lesson) run(0, 1'000'000);
  REQUIRE(run(0, 30'000) == places);
  for (int lesson = 0; lesson < kManyRuns; ++lesson) run(kAllBits, 1'000'000);
  CHECK(run(kAllBits, 1'000'000) == places);
}

TEST_CASE("pages at the end of a chain are mostly not read, but are still named") {
  const Places places = scattered(60);
  const auto indexes = indexes_in(places);
  Program program;
  const auto run = [&] {
    return program.run(subjects::sum, program.table(), indexes.data(), indexes.size());
  };
  program.show(places);
  REQUIRE(count_reads(program, places, run) == places.size());

  // A later pass finds that they lead nowhere.
  for (int lesson = 0; lesson < 4; ++lesson) {
    hide(program, places);
    REQUIRE(run() == places);
    program.show(places);
    REQUIRE(program.next_pass().empty());
  }
  const Places missing{places[3], places[30], places[57]};
  hide(program, missing);
  int thorough_runs = 0;
  for (int each = 0; each < kManyRuns; ++each) {
    thorough_runs += count_reads(program, places, [&] { REQUIRE(run() == missing); }) > 0 ? 1 : 0;
  }
  // Some look whether that has changed.
  CHECK(thorough_runs > 0);
  CHECK(thorough_runs < kManyRuns / 4);
}

TEST_CASE("pages in the middle of a chain are always read") {
  const Places all = scattered(60);
  const Places buckets(all.begin(), all.begin() + 30);
  const Places entries(all.begin() + 30, all.end());
  const auto wanted = indexes_in(buckets);
  Program program;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    program.table()[wanted[i]] = word_of(program.page(entries[i]));
    new (program.page(entries[i])) subjects::Entry{&wanted[i], 10};
  }
  const auto run = [&] {
    return program.run(subjects::look_up, program.table(), wanted.data(), wanted.size());
  };
  for (int each = 0; each < kManyRuns; ++each) {
    hide(program, all);
    REQUIRE(run() == buckets);
    program.show(buckets);
    REQUIRE(program.next_pass() == entries);
    program.show(entries);
    REQUIRE(program.next_pass().empty());
    hide(program, entries);
    REQUIRE(run() == entries);
  }
}

}  // namespace far::runahead::test
