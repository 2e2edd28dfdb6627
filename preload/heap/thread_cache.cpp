#include "preload/heap/thread_cache.h"

#include <pthread.h>

#include <utility>

#include "preload/heap/arenas.h"
#include "preload/heap/dead_pages.h"
#include "preload/heap/jemalloc.h"
#include "preload/heap/spare_blocks.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"

namespace far::shim {
namespace {

/// Twice what a thread that frees as much as it allocates can seem to have shrunk.
constexpr auto kLeastToGiveBack = static_cast<std::int64_t>(kib(128).count);
constexpr auto kWorthGivingBack = static_cast<std::int64_t>(mib(2).count);

constinit pthread_key_t exit_key = 0;
constinit pthread_once_t exit_key_made = PTHREAD_ONCE_INIT;

template <typename T>
bool read_setting(const char* name, T& value) {
  std::size_t size = sizeof value;
  return far_je_mallctl(name, &value, &size, nullptr, 0) == 0;
}

/// A thread's cache would hand one profiled object's blocks to another.
std::optional<int> flags_of_object(std::uint32_t section) {
  const std::optional<unsigned> arena = arenas::pick(section);
  if (!arena) return {};
  return MALLOCX_ARENA(*arena) | MALLOCX_TCACHE_NONE;
}

}  // namespace

bool ThreadCache::bind() {
  // jemalloc may call calloc when it first sees a thread. That block comes from its own arena.
  arena_flags_[0] = MALLOCX_TCACHE_NONE;
  std::optional<unsigned> arena = arenas::pick(0);
  arena_flags_[0] = arena ? MALLOCX_ARENA(*arena) : 0;
  const kernel::ErrnoGuard keep_errno;
  return arena && far_je_mallctl("thread.arena", nullptr, nullptr, &*arena, sizeof *arena) == 0 &&
         read_setting("thread.allocatedp", allocated_) &&
         read_setting("thread.deallocatedp", freed_);
}

std::optional<int> ThreadCache::allocation_flags(std::uint32_t section) {
  if (arena_flags_[0] == 0 && !bind()) return {};
  if (section == 0 || !is_bound()) return arena_flags_[0];
  if (section >= kMostSections) return flags_of_object(section);
  if (arena_flags_[section] == 0) {
    const std::optional<unsigned> arena = arenas::pick(section);
    if (!arena) return {};
    arena_flags_[section] = MALLOCX_ARENA(*arena);
    const kernel::ErrnoGuard keep_errno;
    // jemalloc has a few thousand such caches. Threads beyond that go without.
    unsigned cache = 0;
    if (!exited_ && read_setting("tcache.create", cache)) {
      cache_flags_[section] = MALLOCX_TCACHE(cache);
      ::pthread_once(&exit_key_made, [] { ::pthread_key_create(&exit_key, on_thread_exit); });
      ::pthread_setspecific(exit_key, this);
    }
  }
  return arena_flags_[section] | free_flags(section);
}

int ThreadCache::free_flags(std::uint32_t section) const {
  if (section == 0) return 0;
  return cache_flags_[section] == 0 ? MALLOCX_TCACHE_NONE : cache_flags_[section];
}

void ThreadCache::on_thread_exit(void* cache) {
  auto& self = *static_cast<ThreadCache*>(cache);
  self.exited_ = true;
  for (int& flags : self.cache_flags_) {
    if (flags == 0) continue;
    unsigned number = static_cast<unsigned>(std::exchange(flags, 0) >> 8) - 2;
    far_je_mallctl("tcache.destroy", nullptr, nullptr, &number, sizeof number);
  }
}

void ThreadCache::give_back_if_shrunk(const void* block) {
  if (!allocation_flags(0) || !is_bound()) return;
  const std::uint64_t freed_before = std::exchange(freed_at_check_, *freed_);
  high_water_ = std::max(high_water_, static_cast<std::int64_t>(*allocated_ - freed_before));
  const std::int64_t shrunk = high_water_ - held();
  if (shrunk < kLeastToGiveBack) return;
  // Small objects are handed out with no look at their pages, so empty far ones must go now.
  const bool is_small = *freed_ - freed_before < kCheckEvery + kPageSize;
  if (is_small && dead_pages::is_far(block)) return give_back();
  const Channel* channel = this_process().channel.load(std::memory_order_relaxed);
  if (channel == nullptr || channel->paging == 0 || shrunk < kWorthGivingBack) return;
  // A loop that took back what it gave up last time will do so again.
  const bool is_looping = allocated_at_purge_ != 0 &&
                          std::cmp_greater_equal(*allocated_ - allocated_at_purge_, shrunk) &&
                          std::cmp_less_equal(shrunk, dead_pages::most_to_keep()) &&
                          dead_pages::is_recent(departures_at_purge_);
  if (!is_looping) give_back();
}

void ThreadCache::give_back_if_old() {
  if (LayoutLock::is_held_by_caller()) return;
  departures_seen_ = chunk_map::departures();
  spare_blocks::review();
  if (is_bound() && high_water_ - held() >= kLeastToGiveBack &&
      !dead_pages::is_recent(departures_at_purge_))
    give_back();
}

void ThreadCache::before_growth() {
  if (is_paged && is_bound() && high_water_ - held() >= kWorthGivingBack) give_back();
}

void ThreadCache::give_back() {
  high_water_ = held();
  allocated_at_purge_ = *allocated_;
  departures_at_purge_ = chunk_map::departures();
  arenas::purge();
}

}  // namespace far::shim
