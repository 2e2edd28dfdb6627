// Runs go on where they pay, and cost little where they do not.

#include "policies/runahead_payoff.h"

#include <random>

#include "tests/support/catch.h"

namespace far {
namespace {

using namespace std::chrono_literals;

enum class Finds : std::uint8_t { nothing, needed_pages, wrong_pages };

/// What came of some misses.
struct Tally {
  double share_with_runs() const { return static_cast<double>(runs) / static_cast<double>(misses); }
  /// The time that runs added, as a share of what the misses alone would have taken.
  double overhead() const { return std::chrono::duration<double>(added) / plain; }

  std::uint64_t misses = 0;
  std::uint64_t runs = 0;
  Duration plain{};
  Duration added{};
};

/// Calls a RunaheadPayoff as the pager does.
struct Misser {
  Misser(Duration its_wait, std::uint64_t seed) : wait(its_wait), random(seed) {}

  RunaheadPayoff::Plan miss(std::uint64_t instruction, Finds finds, Tally& tally,
                            std::uint64_t room = 10'000) {
    payoff.note_wait(wait * (90 + random() % 21) / 100);
    const RunaheadPayoff::Plan plan =
        payoff.sits_out_miss() ? RunaheadPayoff::Plan{} : payoff.on_miss(instruction, room);
    ++tally.misses;
    tally.plain += payoff.miss();
    if (plan.depth == 0) return plan;
    const std::uint32_t pages = finds == Finds::nothing ? 0 : plan.depth;
    const Duration added = 10us + 1us * (random() % 200) + 2us * pages;
    payoff.on_run(instruction, pages, wait + added);
    if (plan.tests && pages > 0) payoff.on_test(instruction, finds == Finds::needed_pages);
    ++tally.runs;
    tally.added += added;
    return plan;
  }
  Tally repeat(int misses, std::uint64_t instruction, Finds finds) {
    Tally tally;
    for (; misses > 0; --misses) miss(instruction, finds, tally);
    return tally;
  }

  Duration wait;
  std::mt19937_64 random;
  RunaheadPayoff payoff;
};

constexpr std::uint64_t kPayer = 1ULL << 40U;

TEST_CASE("instructions that never pay cost little in the long run, however many there are") {
  const std::uint64_t instructions = GENERATE(1, 30, 1000, 100'000);
  const int wait = GENERATE(15, 120);
  CAPTURE(instructions, wait);
  Misser misser(wait * 1us, instructions);
  Tally tally;
  for (int miss = 0; miss < 120'000; ++miss) {
    if (miss == 20'000) tally = {};
    misser.miss(misser.random() % instructions, Finds::nothing, tally);
  }
  CHECK(tally.overhead() < 0.025);
}

TEST_CASE("an instruction that pays keeps running among any number that do not") {
  const std::uint64_t instructions = GENERATE(0, 1, 30, 1000, 100'000);
  const int wait = GENERATE(15, 120);
  CAPTURE(instructions, wait);
  Misser misser(wait * 1us, instructions);
  Tally payer;
  Tally losers;
  Duration saved{};
  for (int miss = 0; miss < 120'000; ++miss) {
    if (miss == 20'000) payer = losers = {}, saved = {};
    if (instructions == 0 || misser.random() % 50 == 0) {
      const std::uint32_t spared = misser.miss(kPayer, Finds::needed_pages, payer).depth;
      saved += misser.payoff.miss() * spared;
    } else {
      misser.miss(misser.random() % instructions, Finds::nothing, losers);
    }
  }
  // Some misses go without a run, to measure the link.
  CHECK(payer.share_with_runs() > 0.5);
  // A crowd that never learns may also spend a part of what the payer saves.
  const Duration spendable = instructions > 100 ? saved / 3 : 0ns;
  CHECK(losers.added <= losers.plain / 40 + spendable);
}

TEST_CASE("an instruction that stops paying is turned off, and is resumed when it pays again") {
  Misser misser(GENERATE(15us, 120us), GENERATE(1, 2, 3));
  for (int round = 0; round < 2; ++round) {
    misser.repeat(20'000, kPayer, Finds::needed_pages);
    CHECK(misser.repeat(1000, kPayer, Finds::needed_pages).share_with_runs() > 0.5);
    misser.repeat(20'000, kPayer, Finds::nothing);
    CHECK(misser.repeat(30'000, kPayer, Finds::nothing).overhead() < 0.025);
  }
}

TEST_CASE("an instruction whose left-out pages are never needed is turned off") {
  Misser misser(GENERATE(15us, 120us), 1);
  if (GENERATE(false, true)) misser.repeat(1000, kPayer, Finds::needed_pages);
  misser.repeat(5000, kPayer, Finds::wrong_pages);
  const Tally tally = misser.repeat(50'000, kPayer, Finds::wrong_pages);
  CHECK(tally.share_with_runs() < 0.005);
  CHECK(tally.overhead() < 0.025);

  // Its pages must prove themselves again, a test at a time.
  int thousands = 0;
  while (misser.repeat(1000, kPayer, Finds::needed_pages).share_with_runs() < 0.5) {
    if (++thousands == 2000) FAIL("it is never resumed");
  }
}

TEST_CASE("a run never asks for more than its room") {
  Misser misser(120us, 1);
  Tally tally;
  for (int miss = 0; miss < 5000; ++miss) {
    const std::uint64_t room = misser.random() % (1U << misser.random() % 12);
    if (misser.miss(kPayer, Finds::needed_pages, tally, room).depth > room) FAIL(miss);
  }
  CHECK(tally.runs > 1000);
}

TEST_CASE("one long wait does not pass for the link's round trip") {
  Misser misser(15us, 1);
  for (int miss = 0; miss < 1000; ++miss) misser.payoff.note_wait(15us);
  const Duration before = misser.payoff.miss();
  misser.payoff.note_wait(5s);
  CHECK(misser.payoff.miss() < before * 2);
}

}  // namespace
}  // namespace far
