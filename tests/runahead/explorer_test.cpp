#include "runahead/explorer.h"

#include <sys/syscall.h>

#include <numeric>
#include <thread>

#include "tests/runahead/program.h"
#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

const Places kScattered{40, 7, 23, 61, 2, 33, 18, 50};

}  // namespace

TEST_CASE("B[A[i]] names the missing pages in order, each once") {
  Program program;
  program.show({23, 33});
  const auto indexes = indexes_in({40, 7, 23, 40, 61, 2, 33, 7, 18});
  CHECK(program.run(subjects::sum, program.table(), indexes.data(), indexes.size()) ==
        Places{40, 7, 61, 2, 18});
  CHECK(program.instructions == std::vector(5, program.instructions.front()));
  CHECK(program.instructions.front() - word_of(subjects::sum) < 100);
}

TEST_CASE("a run ends at most_pages") {
  Program program;
  program.request.most_pages = 3;
  const auto indexes = indexes_in(kScattered);
  // A gather finds four in one step.
  const auto function = GENERATE(&subjects::sum, &subjects::sum_by_gathers);
  CHECK(program.run(function, program.table(), indexes.data(), indexes.size()) ==
        Places{40, 7, 23});
}

TEST_CASE("calls, returns and gathers are followed") {
  Program program;
  const auto indexes = indexes_in(kScattered);
  const auto function = GENERATE(&subjects::sum_by_calls, &subjects::sum_by_gathers);
  CHECK(program.run(function, program.table(), indexes.data(), indexes.size()) == kScattered);
}

TEST_CASE("stores name their pages, and never reach the program") {
  Program program;
  program.show({7, 61});
  const auto indexes = indexes_in(kScattered);
  CHECK(program.run(subjects::increment, program.table(), indexes.data(), indexes.size()) ==
        Places{40, 23, 2, 33, 18, 50});
  CHECK(std::all_of(program.table(), program.table() + Program::kPages * kWordsInPage,
                    [](Word word) { return word == 0; }));
  // Nor does the next run see them.
  program.run(subjects::sum, program.table(), &indexes[1], 1);
  CHECK(program.explorer.state().registers[rax].is_known());
  CHECK(program.explorer.state().registers[rax].bits == 0);
}

TEST_CASE("each run or pass names one more link of bucket, entry and key") {
  const Places buckets{9, 3, 15, 6};
  const Places entries{30, 21, 36, 27};
  const Places keys{54, 45, 60, 48};
  Program program;
  const auto wanted = indexes_in(buckets);
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    program.table()[wanted[i]] = word_of(program.page(entries[i]));
    new (program.page(entries[i])) subjects::Entry{program.page(keys[i]), 10};
    *program.page(keys[i]) = wanted[i];
  }
  const auto run = [&] {
    return program.run(subjects::look_up, program.table(), wanted.data(), wanted.size());
  };
  SECTION("runs") {
    for (const Places& link : {buckets, entries, keys, Places{}}) {
      CHECK(run() == link);
      program.show(link);
    }
    CHECK(program.explorer.state().registers[rax].is_known());
    CHECK(program.explorer.state().registers[rax].bits == 40);
  }
  SECTION("passes") {
    Places named = run();
    for (const Places& link : {buckets, entries, keys}) {
      CHECK(named == link);
      CHECK(program.leads_on);
      program.show(link);
      named = program.next_pass();
    }
    CHECK(named.empty());
    CHECK_FALSE(program.leads_on);
  }
  SECTION("a pass goes on only from the pages that have come") {
    run();
    program.show({3, 6});
    CHECK(program.next_pass() == Places{21, 27});
  }
}

TEST_CASE("thread-local data is found through the robust list") {
  Program program;
  const auto indexes = indexes_in(kScattered);
  Places without;
  Places with;
  const auto explore = [&] {
    subjects::table_of_thread = program.table();
    subjects::sum_in_thread(indexes.data(), indexes.size());
    without = program.run(subjects::sum_in_thread, indexes.data(), indexes.size());
    std::size_t size = 0;
    ::syscall(SYS_get_robust_list, 0, &program.request.registers.robust_list, &size);
    with = program.run(subjects::sum_in_thread, indexes.data(), indexes.size());
  };
  SECTION("in the first thread") { explore(); }
  SECTION("in another") { std::thread(explore).join(); }
  CHECK(without.empty());
  CHECK(with == kScattered);
}

TEST_CASE("a guess that leads to a trap is backed out of") {
  // Each loads [rsi] on the way that has no trap.
  const Code code = GENERATE(
      // cmp qword [rdi], 0; je +2; ud2; mov rax, [rsi]; ret
      Code{0x48, 0x83, 0x3f, 0x00, 0x74, 0x02, 0x0f, 0x0b, 0x48, 0x8b, 0x06, 0xc3},
      // cmp qword [rdi], 0; je +4; mov rax, [rsi]; ret; ud2
      Code{0x48, 0x83, 0x3f, 0x00, 0x74, 0x04, 0x48, 0x8b, 0x06, 0xc3, 0x0f, 0x0b},
      // cmp qword [rdi], 0; je +4; xor esi, esi; ud2; mov rax, [rsi]; ret
      Code{0x48, 0x83, 0x3f, 0x00, 0x74, 0x04, 0x31, 0xf6, 0x0f, 0x0b, 0x48, 0x8b, 0x06, 0xc3});
  Program program;
  for (int run = 0; run < 50; ++run) {
    REQUIRE(program.run(code.data(), program.page(5), program.page(9)) == Places{5, 9});
  }
}

TEST_CASE("a scan is left to the prefetchers") {
  Places places(Program::kPages - 4);
  std::iota(places.begin(), places.end(), 2);
  if (GENERATE(false, true)) std::ranges::reverse(places);
  const auto indexes = indexes_in(places);
  Program program;
  // So many could be one record.
  places.resize(3);
  CHECK(program.run(subjects::sum, program.table(), indexes.data(), indexes.size()) == places);
}

TEST_CASE("most_steps ends an endless loop") {
  // inc rax; jmp -5
  const Code code{0x48, 0xff, 0xc0, 0xeb, 0xfb};
  Program program;
  // So that all the steps may go to finding one page.
  program.request.most_pages = 1;
  program.request.most_steps = GENERATE(100'000, 1'000'000);
  CHECK(program.run(code.data()).empty());
  const Word rounds = program.explorer.state().registers[rax].bits;
  CHECK(rounds <= program.request.most_steps);
  CHECK(rounds > program.request.most_steps / 10);
}

TEST_CASE("changed code is seen once it is doubted") {
  // jmp +0; mov rax, [rdi]; ret
  Code code{0xeb, 0x00, 0x48, 0x8b, 0x07, 0xc3};
  Program program;
  const auto run = [&] { return program.run(code.data(), program.page(5), program.page(9)); };
  CHECK(run() == Places{5});
  code[4] = 0x06;  // [rsi]
  CHECK(run() == Places{5});
  program.explorer.doubt_code();
  CHECK(run() == Places{9});
}

TEST_CASE("missing code is named, and followed once it is there") {
  // mov rax, [rdi]; ret
  const Code code{0x48, 0x8b, 0x07, 0xc3};
  Program program;
  // The first instruction lies across two pages.
  auto* start = reinterpret_cast<std::uint8_t*>(program.page(21)) - 2;
  std::ranges::copy(code, start);
  CHECK(program.run(start, program.page(5)) == Places{20, 21});
  program.show({20});
  CHECK(program.run(start, program.page(5)) == Places{21});
  program.show({21});
  CHECK(program.run(start, program.page(5)) == Places{5});
}

}  // namespace far::runahead::test
