// Keeps rewriting and checking its heap from several threads, while a test breaks things around it.
// Each line on standard input names the extra operations to use from then on: any of "fork",
// "remap" and "rows". It is answered once every thread has made progress that way. At the end of
// the input, it checks everything once more. With a SLOWDOWN, as under emulation, it rests that
// much more.

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <iostream>
#include <random>
#include <string>
#include <thread>
#include <utility>

#include "tests/programs/compat/calls.h"
#include "tests/programs/compat/expect.h"
#include "tests/programs/compat/row_calls.h"

namespace far::compat {
namespace {

constexpr std::size_t kThreads = 3;
constexpr std::size_t kRegions = 4;
constexpr std::size_t kPages = 512;
constexpr std::size_t kLongestRun = 64;
constexpr std::size_t kWords = kPage / sizeof(std::uint64_t);
constexpr std::uint64_t kStepsForAnswer = 3;
/// Each line sets a thread going flat out. After so many steps it leaves the CPU to the daemons.
constexpr std::uint64_t kBusySteps = 24;
constexpr useconds_t kRestUs = 10'000;
/// Starts every written page, so that a test can find such pages in a node.
constexpr std::uint64_t kMark = 0x7265'7469'7277'6572;  // "rewriter"
/// The words of a page that scatters write. They straddle lines.
constexpr std::size_t kRowStart = 100;
constexpr std::size_t kRowWords = 40;
constexpr std::size_t kRowSize = kRowWords * sizeof(std::uint64_t);

std::atomic<bool> may_use_rows;
std::atomic<bool> may_fork;
std::atomic<bool> may_remap;
std::atomic<bool> ending;
std::atomic<std::uint64_t> forks;
std::atomic<std::uint64_t> remaps;
std::atomic<std::uint64_t> remote_pages;

std::uint64_t expected_word(std::uint64_t stamp, std::size_t index) {
  if (stamp == 0) return 0;
  return index == 0 ? kMark : stamp * (2 * index + 1);
}

struct Region {
  Memory page(std::size_t index) const { return memory.subspan(index * kPage, kPage); }
  std::uint64_t* words(std::size_t index) const {
    return reinterpret_cast<std::uint64_t*>(page(index).data());
  }

  void check(std::size_t index) const { check_copy(index, 0, {words(index), kWords}); }

  void check_copy(std::size_t index, std::size_t word, std::span<const std::uint64_t> copy) const {
    for (const std::uint64_t found : copy) {
      const bool is_in_row = word - kRowStart < kRowWords;
      const std::uint64_t expected = expected_word((is_in_row ? row_stamps : stamps)[index], word);
      if (found != expected) {
        fail("WRONG BYTES in process %d at %p: expected %016lx, found %016lx", getpid(),
             static_cast<const void*>(words(index) + word), expected, found);
      }
      ++word;
    }
  }

  void write(std::size_t index, std::uint64_t stamp) {
    std::uint64_t* target = words(index);
    for (std::size_t word = 0; word < kWords; ++word) target[word] = expected_word(stamp, word);
    stamps[index] = row_stamps[index] = stamp;
  }

  Memory memory;
  /// What each page holds; zero stands for zeros.
  std::array<std::uint64_t, kPages> stamps{};
  std::array<std::uint64_t, kPages> row_stamps{};
};

/// One thread's regions. It lives on that thread's stack, which is never far memory.
class Rewriter {
 public:
  explicit Rewriter(std::uint64_t seed) : random_(seed) {
    for (Region& region : regions_) create(region);
  }

  void step() {
    if (!may_fork) reap();
    Region& region = regions_[below(kRegions)];
    const Calls calls{.raw = below(2) == 0};
    const std::size_t choice = below(32);
    if (choice == 0 && may_fork) return fork(calls);
    if (choice <= 2 && may_remap) return remap(region, calls);
    if (choice == 3) return below(4) == 0 ? replace(region, calls) : discard(region, calls);
    // The first region is left to rows, so that its scatters last until they are merged.
    if (may_use_rows && (choice >= 24 || &region == regions_.data()))
      return choice % 2 == 0 ? scatter(region) : gather(region);
    visit(region, choice % 2 == 0);
  }

  void finish() {
    reap();
    for (const Region& region : regions_) {
      for (std::size_t index = 0; index < kPages; ++index) region.check(index);
    }
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  std::pair<std::size_t, std::size_t> any_run() {
    const std::size_t first = below(kPages);
    return {first, std::min(kPages, first + 1 + below(kLongestRun))};
  }

  void create(Region& region) {
    region.memory = map_far(kPages * kPage);
    for (std::size_t index = 0; index < kPages; ++index) region.write(index, random_());
  }

  void visit(Region& region, bool rewrite) {
    const auto [first, end] = any_run();
    if (region.stamps[first] != 0 && resident_pages(region.page(first)) == 0) ++remote_pages;
    for (std::size_t index = first; index < end; ++index) {
      region.check(index);
      if (rewrite) region.write(index, random_());
    }
  }

  void gather(const Region& region) {
    std::array<void*, kLongestRun> rows;
    std::array<std::array<std::uint64_t, kRowWords>, kLongestRun> found;
    std::array<std::size_t, kLongestRun> pages;
    const std::size_t word = below(2 * kRowStart);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      rows[row] = region.words(pages[row] = below(kPages)) + word;
    }
    if (below(4) == 0) prefetch_rows(rows, kRowSize);
    gather_rows(rows, kRowSize, reinterpret_cast<std::byte*>(found.data()));
    for (std::size_t row = 0; row < rows.size(); ++row) {
      region.check_copy(pages[row], word, found[row]);
    }
  }

  void scatter(Region& region) {
    std::array<void*, kLongestRun> rows;
    std::array<std::array<std::uint64_t, kRowWords>, kLongestRun> contents;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const std::size_t index = below(kPages);
      rows[row] = region.words(index) + kRowStart;
      region.row_stamps[index] = random_();
      for (std::size_t word = 0; word < kRowWords; ++word) {
        contents[row][word] = expected_word(region.row_stamps[index], kRowStart + word);
      }
    }
    scatter_rows(rows, kRowSize, reinterpret_cast<const std::byte*>(contents.data()));
  }

  void discard(Region& region, Calls calls) {
    const auto [first, end] = any_run();
    const Memory run = region.memory.subspan(first * kPage, (end - first) * kPage);
    EXPECT(calls.advise(run, MADV_DONTNEED) == 0);
    std::fill(region.stamps.begin() + first, region.stamps.begin() + end, 0);
    std::fill(region.row_stamps.begin() + first, region.row_stamps.begin() + end, 0);
  }

  void replace(Region& region, Calls calls) {
    EXPECT(calls.unmap(region.memory) == 0);
    create(region);
  }

  static void remap(Region& region, Calls calls) {
    const Memory target = map_far(kPages * kPage);
    region.memory =
        calls.remap(region.memory, target.size(), MREMAP_MAYMOVE | MREMAP_FIXED, target.data());
    EXPECT(region.memory.data() == target.data());
    ++remaps;
  }

  /// The parent goes on at once, so that its changes race with the child's reads.
  void fork(Calls calls) {
    reap();
    child_ = calls.fork();
    EXPECT(child_ >= 0);
    ++forks;
    if (child_ != 0) return;
    EXPECT(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    for (std::size_t turn = 0; turn < 2 * kRegions; ++turn) {
      Region& region = regions_[turn % kRegions];
      if (may_use_rows) turn < kRegions ? scatter(region) : gather(region);
      visit(region, true);
    }
    _exit(0);
  }

  void reap() {
    if (child_ != 0) expect_success(std::exchange(child_, 0));
  }

  std::mt19937_64 random_;
  std::array<Region, kRegions> regions_;
  pid_t child_ = 0;
};

void run(std::uint64_t seed, unsigned slowdown) {
  std::array<std::atomic<std::uint64_t>, kThreads> steps{};
  std::array<std::atomic<std::uint64_t>, kThreads> busy_until{};
  std::array<std::jthread, kThreads> threads;
  for (std::size_t number = 0; number < kThreads; ++number) {
    threads[number] = std::jthread([&done = steps[number], &busy_until, seed, number, slowdown] {
      Rewriter rewriter(seed * kThreads + number);
      for (; !ending; ++done) {
        rewriter.step();
        if (done > busy_until[number]) usleep(kRestUs * slowdown);
      }
      rewriter.finish();
    });
  }
  for (std::string line; std::getline(std::cin, line);) {
    may_fork = line.find("fork") != std::string::npos;
    may_remap = line.find("remap") != std::string::npos;
    may_use_rows = line.find("rows") != std::string::npos;
    std::array<std::uint64_t, kThreads> before{};
    for (std::size_t number = 0; number < kThreads; ++number) {
      before[number] = steps[number];
      busy_until[number] = before[number] + std::max(kBusySteps / slowdown, kStepsForAnswer);
    }
    for (std::size_t number = 0; number < kThreads; ++number) {
      while (steps[number] < before[number] + kStepsForAnswer) usleep(1000);
    }
    say(R"({"forks": %lu, "remaps": %lu, "remote_pages": %lu})", forks.load(), remaps.load(),
        remote_pages.load());
  }
  ending = true;
}

}  // namespace
}  // namespace far::compat

int main(int count, char** arguments) {
  if (count != 2 && count != 3) far::compat::fail("usage: rewriter SEED [SLOWDOWN]");
  far::compat::run(std::stoull(arguments[1]), count == 3 ? std::stoul(arguments[2]) : 1);
  far::compat::say("passed");
}
