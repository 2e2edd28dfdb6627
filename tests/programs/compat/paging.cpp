#include "tests/programs/compat/paging.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/programs/compat/expect.h"

namespace far::compat {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::size_t kMostRounds = 400;
constexpr std::chrono::seconds kBudgetPatience{2};
/// What a process has outside the budget: stacks, libraries' data and the allocator's metadata.
constexpr std::size_t kOverheadPerProcess = 4 * kMiB;

std::uint64_t word_at(Pattern pattern, std::size_t index) {
  if (pattern.seed == 0) return 0;
  return (index + 1) * 0x9e3779b97f4a7c15 + pattern.seed * 0xd1b54a32d192ed03;
}

/// Calls `visit(part, expected)` for each page's worth of `memory`, until it returns false.
template <typename Visit>
bool for_each_part(Memory memory, Pattern pattern, Visit visit) {
  std::array<std::uint64_t, kPage / 8 + 1> words;
  for (std::size_t done = 0; done < memory.size(); done += kPage) {
    const Memory part = memory.subspan(done, std::min(kPage, memory.size() - done));
    const std::size_t place = pattern.offset + done;
    for (std::size_t i = 0; i <= (part.size() + 7) / 8; ++i) {
      words[i] = word_at(pattern, place / 8 + i);
    }
    if (!visit(part, reinterpret_cast<const std::byte*>(words.data()) + place % 8)) return false;
  }
  return true;
}

volatile std::size_t& stamp_at(Memory memory, std::size_t offset) {
  return *reinterpret_cast<volatile std::size_t*>(&memory[offset]);
}

struct Ballast {
  Memory data;
  Memory zeros;
};

const Ballast& ballast() {
  static const Ballast made = [] {
    const std::size_t size = std::max(2 * paging.budget, 2 * kMiB);
    const Ballast fresh{map_far(size), map_far(size)};
    for (std::size_t at = 0; at < size; at += kPage) stamp_at(fresh.data, at) = ~at;
    return fresh;
  }();
  return made;
}

void touch(Memory pages) {
  for (std::size_t at = 0; at < pages.size(); at += kPage) {
    [[maybe_unused]] const std::size_t touched = stamp_at(pages, at);
  }
}

/// Replacement keeps a hot page through many scans. Zeros make those cheap: they need no node.
void press_with_zeros() {
  touch(ballast().zeros);
  EXPECT(kLibc.advise(ballast().zeros, MADV_DONTNEED) == 0);
}

/// The proportional share counts a page that a fork shared once over the whole family.
std::size_t anonymous_bytes(pid_t process) {
  std::array<char, 4096> text{};
  std::snprintf(text.data(), text.size(), "/proc/%d/smaps_rollup", process);
  const int file = open(text.data(), O_RDONLY | O_CLOEXEC);
  EXPECT(read(file, text.data(), text.size() - 1) > 0);
  close(file);
  const char* field = std::strstr(text.data(), "Pss_Anon:");
  EXPECT(field != nullptr);
  return std::strtoul(field + std::strlen("Pss_Anon:"), nullptr, 10) * 1024;
}

}  // namespace

void fill(Memory memory, Pattern pattern) {
  for_each_part(memory, pattern, [](Memory part, const std::byte* expected) {
    std::memcpy(part.data(), expected, part.size());
    return true;
  });
}

bool holds(Memory memory, Pattern pattern) {
  return for_each_part(memory, pattern, [](Memory part, const std::byte* expected) {
    return std::memcmp(part.data(), expected, part.size()) == 0;
  });
}

void check(Memory memory, Pattern pattern, Where where) {
  for_each_part(memory, pattern, [&](Memory part, const std::byte* expected) {
    if (std::memcmp(part.data(), expected, part.size()) == 0) return true;
    const auto [found, wanted] = std::mismatch(part.begin(), part.end() - 1, expected);
    fail("%s:%u: process %d found %#x, not %#x, at %p: byte %td of %zu%s", where.file, where.line,
         getpid(), static_cast<unsigned>(*found), static_cast<unsigned>(*wanted), &*found,
         &*found - memory.data(), memory.size(), holds(part, kZeros) ? ", among zeros" : "");
  });
}

void press() {
  const Memory memory = ballast().data;
  for (std::size_t at = 0; at < memory.size(); at += kPage) {
    const std::size_t found = stamp_at(memory, at);
    if (found != ~at) fail("the ballast at %p holds %#zx, not %#zx", &memory[at], found, ~at);
  }
}

void evict(Memory memory, Where where) {
  ballast();
  if (paging.budget == 0) return;
  EXPECT(!whole_pages(memory).empty());
  for (std::size_t round = 0; resident_pages(memory) > 0; ++round) {
    if (round == kMostRounds) {
      fail("%s:%u: process %d still has %zu of %zu pages at %p after %zu rounds of pressure",
           where.file, where.line, getpid(), resident_pages(memory), memory.size() / kPage,
           memory.data(), round);
    }
    press_with_zeros();
  }
}

void push_out(Memory memory, Where where) {
  evict(memory, where);
  if (!paging.in_transit) return;
  // A scan that stops part-way leaves prefetch running ahead of it and eviction making room.
  const Memory pages = whole_pages(memory);
  touch(pages.first(pages.size() / 3));
}

Memory remote_region(std::size_t size, Pattern pattern, Where where) {
  const Memory region = map_far(size);
  fill(region, pattern);
  push_out(region, where);
  return region;
}

void check_still_pages(Memory memory, Pattern pattern, Where where) {
  fill(memory, pattern);
  push_out(memory, where);
  check(memory, pattern, where);
}

void check_budget(std::initializer_list<pid_t> others, Where where) {
  if (paging.budget == 0) return;
  const std::size_t allowed = paging.budget + kOverheadPerProcess * (1 + others.size());
  const auto deadline = Clock::now() + kBudgetPatience;
  for (;; usleep(10'000)) {
    // The main thread may have exited.
    std::size_t used = anonymous_bytes(gettid());
    for (const pid_t other : others) used += anonymous_bytes(other);
    if (used <= allowed) return;
    if (Clock::now() < deadline) continue;
    fail("%s:%u: %zu KiB are local, with a budget of %zu KiB", where.file, where.line, used / 1024,
         paging.budget / 1024);
  }
}

}  // namespace far::compat
