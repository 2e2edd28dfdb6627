#include "preload/protections.h"

#include <sched.h>
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <span>

namespace far::shim::protections {
namespace {

/// Odd during a change.
constinit std::atomic<std::uint32_t> version = 0;

class Ranges {
 public:
  bool overlap(PageRange range) const {
    return std::ranges::any_of(all(), [&](PageRange any) { return any.overlaps(range); });
  }

  void add(PageRange range) {
    if (count_ < ranges_.size()) {
      ranges_[count_++] = range;
      return;
    }
    const auto joined = [&](PageRange any) {
      return PageRange{std::min(any.first, range.first), std::max(any.end, range.end)};
    };
    PageRange& nearest = *std::ranges::min_element(
        ranges_, {}, [&](PageRange any) { return joined(any).size() - any.size(); });
    nearest = joined(nearest);
  }

  void remove(PageRange range) {
    for (std::size_t index = count_; index-- > 0;) {
      const PageRange old = ranges_[index];
      if (!old.overlaps(range)) continue;
      // With no place for a second half, it stays whole.
      if (old.first < range.first && range.end < old.end && count_ == ranges_.size()) continue;
      ranges_[index] = ranges_[--count_];
      if (old.first < range.first) add({old.first, range.first});
      if (range.end < old.end) add({range.end, old.end});
    }
  }

 private:
  std::span<const PageRange> all() const { return {ranges_.data(), count_}; }

  std::array<PageRange, 128> ranges_{};
  std::size_t count_ = 0;
};

constinit Ranges unreadable;
constinit Ranges unwritable;

template <typename Change>
void change_both(Change change) {
  if (!are_noted) return;
  version |= 1U;
  change(unreadable, PROT_READ);
  change(unwritable, PROT_WRITE);
  ++version;
}

}  // namespace

void note(PageRange range, int protection) {
  change_both([&](Ranges& lacking, int access) {
    lacking.remove(range);
    if ((protection & access) == 0) lacking.add(range);
  });
}

void forget(PageRange range) { note(range, PROT_READ | PROT_WRITE); }

void move(PageRange before, PageRange after) {
  change_both([&](Ranges& lacking, int) {
    if (lacking.overlap(before)) lacking.add(after);
  });
}

bool may_lack(PageRange range, int protection) {
  // Not for ever: a raw fork may have copied a change whose thread the child does not have.
  constexpr int kMostTries = 64;
  for (int tries = 0; tries < kMostTries; ++tries, ::sched_yield()) {
    const std::uint32_t before = version;
    const bool found = (protection == PROT_READ ? unreadable : unwritable).overlap(range);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (before % 2 == 0 && version == before) return found;
  }
  return true;
}

}  // namespace far::shim::protections
