#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/clock.h"
#include "base/units.h"

namespace far {

/// A histogram of waits, in plain integers.
struct Latencies {
  static constexpr auto kBounds = [] {
    using namespace std::chrono_literals;
    return std::to_array<Duration>(
        {5us, 10us, 25us, 50us, 100us, 250us, 500us, 1ms, 2500us, 10ms, 100ms, 1s, 10s});
  }();

  void add(Duration wait, std::uint32_t times) {
    counts[std::ranges::lower_bound(kBounds, wait) - kBounds.begin()] += times;
    sum += wait * times;
  }

  Latencies& operator+=(const Latencies& other) {
    std::ranges::transform(counts, other.counts, counts.begin(), std::plus{});
    sum += other.sum;
    return *this;
  }

  /// Those up to each bound and above the one before; the last has the rest.
  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  Duration sum{};
};

struct SectionCounters {
  SectionCounters& operator+=(const SectionCounters& other) {
    faults += other.faults;
    remote_faults += other.remote_faults;
    fetched += other.fetched;
    prefetched += other.prefetched;
    prefetch_used += other.prefetch_used;
    written += other.written;
    evicted += other.evicted;
    stall += other.stall;
    misses += other.misses;
    runahead_pages += other.runahead_pages;
    runahead_runs += other.runahead_runs;
    runahead_time += other.runahead_time;
    line_fetched += other.line_fetched;
    line_prefetched += other.line_prefetched;
    line_batches += other.line_batches;
    merged += other.merged;
    offloaded += other.offloaded;
    offload_failures += other.offload_failures;
    return *this;
  }
  /// All that was read from the nodes for it, and written to them.
  Bytes fetched_bytes() const { return to_bytes(fetched + merged) + line_fetched; }
  Bytes written_bytes() const { return to_bytes(written + merged); }

  std::uint64_t faults = 0;
  std::uint64_t remote_faults = 0;
  Pages fetched;
  Pages prefetched;
  /// Hits are invisible, so this is the part that a stream was seen to pass.
  Pages prefetch_used;
  Pages written;
  Pages evicted;
  Duration stall{};
  Latencies misses;
  /// Fetched because runahead asked.
  Pages runahead_pages;
  std::uint64_t runahead_runs = 0;
  /// Spent interpreting.
  Duration runahead_time{};
  /// As short lines.
  Bytes line_fetched;
  /// The part of that which no thread was yet waiting for.
  Bytes line_prefetched;
  /// The requests that all of it came in.
  std::uint64_t line_batches = 0;
  /// Fetched and written again, to take in scattered writes.
  Pages merged;
  /// Read by loops that ran on the nodes, and the runs there that came to nothing.
  Pages offloaded;
  std::uint64_t offload_failures = 0;
};

/// What the pager notes about a job in passing, for the daemon to judge.
struct Symptoms {
  void note_wait(Duration length, Instant now) {
    waited += std::min(length, now - last_answer);
    last_answer = now;
  }

  /// For how long at least one fault has waited, counted as each is answered.
  Duration waited{};
  Instant last_answer;
  /// It has been beyond its budget while the nodes would take nothing.
  bool lacked_room = false;
};

}  // namespace far
