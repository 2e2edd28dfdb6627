#pragma once

#include <algorithm>
#include <ctime>

#include "preload/settings.h"
#include "proto/offload_kernel.h"

namespace far::shim::offloading {

inline std::uint64_t now_ns(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000ULL + time.tv_nsec;
}

/// Tests offload whatever it costs.
inline bool is_forced() { return settings().loops == Settings::Loops::always; }

/// What has been measured of one kernel. Threads may lose each other's updates.
struct Costs {
  static Costs& of(offload::Kernel& kernel) {
    return *reinterpret_cast<Costs*>(kernel.notes.data());
  }

  /// After a failure, or once it has proved to be slower: each time, for twice as long.
  void rest() {
    constexpr std::uint64_t kShortestNs = 100'000'000;
    rests_until_ns = now_ns() + (kShortestNs << std::min<std::uint64_t>(rests++, 9));
    paged = offloaded = saved_ns = 0;
  }
  bool is_resting() const { return rests_until_ns != 0 && now_ns() < rests_until_ns; }

  // In nanoseconds for each page, and zero until they are known.
  /// With the page at hand.
  std::atomic<std::uint64_t> computing;
  /// Here, for a page that has to come from a node.
  std::atomic<std::uint64_t> paged;
  std::atomic<std::uint64_t> offloaded;
  /// Towards the next figure for that.
  std::atomic<std::uint64_t> waited_ns;
  std::atomic<std::uint64_t> pages_sent;

  /// Of a walk: how long the last one waited for pages, or would have.
  std::atomic<std::uint64_t> saved_ns;
  std::atomic<std::uint64_t> calls;
  std::atomic<std::uint64_t> rests;
  std::atomic<std::uint64_t> rests_until_ns;
};

static_assert(sizeof(Costs) <= sizeof(offload::Kernel::notes));

}  // namespace far::shim::offloading
