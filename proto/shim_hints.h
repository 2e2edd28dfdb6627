#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "base/units.h"

/// The part of a Channel that serves far.h and madvise.
namespace far::shim {

/// What a program knows about its own memory. Only `discard` can change a byte of it.
struct Hint {
  enum class Kind : std::uint32_t {
    fetch = 1,
    evict,
    cold,
    /// Pages that have been remote ever since it was given may become zeros.
    discard,
    // These last, as traits of the mapping.
    keep_local,
    stop_keeping,
    normal,
    sequential,
    random,
    // In these `range` holds letters instead. A long name has parts before its `phase`.
    name_part,
    phase,
    // Only under `far profile`. In these `range` holds a RowSample.
    row_used,
    row_expected,
  };

  Kind kind{};
  PageRange range;
};

inline constexpr std::size_t kLongestPhaseName = 4 * sizeof(PageRange);

/// Hints on their way from any thread, or signal handler, to fard. Neither side ever waits.
class HintRing {
 public:
  static constexpr std::uint32_t kCapacity = 4096;
  /// The rest is kept for hints that are missed more than a fetch is.
  static constexpr std::uint32_t kMostWithFetches = kCapacity - 512;
  /// Samples of rows have room beyond that, since a fetch follows each row.
  static constexpr std::uint32_t kMostWithSamples = kCapacity - 256;

  /// The first of `count` places, each of which must be given to fill(), unless that would leave
  /// more than `most` in use.
  std::optional<std::uint32_t> reserve(std::uint32_t count, std::uint32_t most = kCapacity) {
    for (;;) {
      const std::uint32_t taken = taken_.load();
      std::uint32_t first = reserved_.load();
      if (first - taken + count > most) {
        if (taken == taken_.load()) return {};
      } else if (reserved_.compare_exchange_weak(first, first + count)) {
        return first;
      }
    }
  }
  void fill(std::uint32_t place, const Hint& hint) {
    Entry& entry = entries_[place % kCapacity];
    entry.kind = hint.kind;
    entry.range = hint.range;
    entry.stamp.store(place + 1, std::memory_order_release);
  }
  /// Call after fill(). Returns whether fard has to be nudged.
  bool ring() { return rung_.exchange(1) == 0; }

  /// For fard, before it looks: whatever is filled from now on brings a nudge.
  void listen() {
    if (rung_.load() != 0) rung_.exchange(0);
  }
  std::optional<Hint> front() const {
    const std::uint32_t place = taken_.load(std::memory_order_relaxed);
    const Entry& entry = entries_[place % kCapacity];
    if (entry.stamp.load() != place + 1) return {};
    return Hint{entry.kind, entry.range};
  }
  /// Counts places that are yet to be filled too.
  std::uint32_t size() const { return reserved_.load() - taken_.load(std::memory_order_relaxed); }
  void pop() {
    taken_.store(taken_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

 private:
  struct Entry {
    /// One more than the place that was last filled here.
    std::atomic<std::uint32_t> stamp;
    Hint::Kind kind;
    PageRange range;
  };

  alignas(64) std::atomic<std::uint32_t> reserved_;
  std::atomic<std::uint32_t> rung_;
  alignas(64) std::atomic<std::uint32_t> taken_;
  alignas(64) std::array<Entry, kCapacity> entries_;
};

/// What far_stats() reads, of a job or of one section. fard writes it and never reads it.
struct Figures {
  std::atomic<std::uint64_t> budget_bytes;
  std::atomic<std::uint64_t> local_bytes;
  std::atomic<std::uint64_t> kept_local_bytes;
  std::atomic<std::uint64_t> keep_limit_bytes;
  std::atomic<std::uint64_t> faults;
  std::atomic<std::uint64_t> remote_faults;
  std::atomic<std::uint64_t> fetched_bytes;
  std::atomic<std::uint64_t> prefetched_bytes;
  std::atomic<std::uint64_t> written_bytes;
  std::atomic<std::uint64_t> evicted_bytes;
  std::atomic<std::uint64_t> stall_nanoseconds;
  std::atomic<std::uint64_t> phases;
  std::atomic<std::uint64_t> line_cache_bytes;
  std::atomic<std::uint64_t> line_fetched_bytes;
};

}  // namespace far::shim
