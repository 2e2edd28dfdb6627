#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "preload/heap/chunk_map.h"
#include "proto/shim_messages.h"

namespace far::shim {

/// A thread's own way into jemalloc. The default section uses jemalloc's automatic cache, and each
/// other section one of its own, so that a freed object is reused only within its section.
class ThreadCache {
 public:
  /// Whether plain jemalloc calls from this thread now use an arena of the default section.
  bool is_bound() const { return freed_ != nullptr; }
  /// The flags for mallocx, or nothing for lack of memory.
  std::optional<int> allocation_flags(std::uint32_t section);
  int free_flags(std::uint32_t section) const;

  /// A free page that stays dirty would be written out and fetched like any other, so once the
  /// thread has freed much more than it allocates, free pages are discarded without delay.
  void after_free(const void* block) {
    if (!is_bound() || *freed_ - freed_at_check_ >= kCheckEvery) give_back_if_shrunk(block);
  }
  /// Fewer free pages go too, once they may be next to leave or have left.
  void before_allocation() {
    if (chunk_map::departures() != departures_seen_) give_back_if_old();
  }
  /// For a new mapping so large that it may push the free pages out.
  void before_growth();

 private:
  static constexpr std::uint32_t kCheckEvery = kib(64).count;

  void give_back_if_shrunk(const void* block);
  void give_back_if_old();
  void give_back();
  std::int64_t held() const { return static_cast<std::int64_t>(*allocated_ - *freed_); }
  bool bind();
  static void on_thread_exit(void* cache);

  /// Flags for each section; zero until first used.
  std::array<int, kMostSections> arena_flags_{};
  std::array<int, kMostSections> cache_flags_{};
  const std::uint64_t* allocated_ = nullptr;
  const std::uint64_t* freed_ = nullptr;
  std::int64_t high_water_ = 0;
  std::uint64_t freed_at_check_ = 0;
  /// As of the last time that it gave pages back; zero before the first.
  std::uint64_t allocated_at_purge_ = 0;
  Pages departures_at_purge_;
  Pages departures_seen_;
  bool exited_ = false;
};

inline constinit thread_local ThreadCache thread_cache __attribute__((tls_model("initial-exec")));

}  // namespace far::shim
