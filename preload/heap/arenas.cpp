#include "preload/heap/arenas.h"

#include <pthread.h>
#include <sys/mman.h>

#include <array>

#include "preload/heap/exit_words.h"
#include "preload/heap/jemalloc.h"
#include "preload/heap/jemalloc_glue.h"
#include "preload/heap/large_blocks.h"
#include "preload/heap/memory_hooks.h"
#include "preload/heap/tracker.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "proto/shim_profile.h"

// jemalloc 5.3.0 has this option, but does not read it from malloc_conf.
extern "C" bool far_je_cache_oblivious;

namespace far::shim::arenas {
namespace {

/// Threads take turns, so that few share an arena's locks.
constexpr std::size_t kArenasEach = 8;

struct SectionArenas {
  /// First, so that a hook can find its section.
  extent_hooks_t hooks;
  std::array<std::optional<unsigned>, kArenasEach> arenas;
  std::size_t turn;
};

constinit std::array<SectionArenas, kFirstObjectSection + ContextTable::kMostObjects> sections{};
pthread_mutex_t creation = PTHREAD_MUTEX_INITIALIZER;

void* allocate_extent(extent_hooks_t* hooks, void* wanted, std::size_t size, std::size_t alignment,
                      bool* zeroed, bool* committed, unsigned) {
  if (wanted != nullptr) return nullptr;
  const auto section =
      static_cast<std::uint32_t>(reinterpret_cast<SectionArenas*>(hooks) - sections.data());
  *zeroed = true;
  *committed = true;
  std::byte* start = large_blocks::map(size, alignment, section);
  if (start != nullptr) chunk_map::unmark(kernel::pages_of(start, size));
  return start;
}

// As for every hook, false is success.
bool purge_extent(extent_hooks_t*, void* start, std::size_t, std::size_t offset, std::size_t length,
                  unsigned) {
  const PageRange range = kernel::pages_of(static_cast<std::byte*>(start) + offset, length);
  memory_hooks::tell_all(kernel::pointer_to(range.first), length);
  const kernel::ErrnoGuard keep_errno;
  const LayoutLock lock;
  exit_words::forget(range);
  chunk_map::unmark(range);
  return tracker::discard(range, MADV_DONTNEED) != 0;
}

bool split_extent(extent_hooks_t*, void*, std::size_t, std::size_t, std::size_t, bool, unsigned) {
  return false;
}

bool merge_extents(extent_hooks_t*, void*, std::size_t, void*, std::size_t, bool, unsigned) {
  return false;
}

std::optional<unsigned> create(SectionArenas& section) {
  // Once only: the section's other arenas are calling these, and assigning clears them first.
  if (section.hooks.alloc == nullptr) {
    // Otherwise a block starts anywhere in a page, and its first and last cannot be discarded.
    far_je_cache_oblivious = false;
    section.hooks = {.alloc = allocate_extent,
                     .purge_forced = purge_extent,
                     .split = split_extent,
                     .merge = merge_extents};
  }
  struct {
    extent_hooks_t* hooks;
    bool metadata_uses_hooks;
  } options{&section.hooks, false};
  unsigned arena = 0;
  std::size_t size = sizeof arena;
  if (far_je_mallctl("experimental.arenas_create_ext", &arena, &size, &options, sizeof options) !=
      0) {
    return {};
  }
  return arena;
}

void run(void (*handler)()) {
  if (handler != nullptr) handler();
}

}  // namespace

std::optional<unsigned> pick(std::uint32_t index) {
  const kernel::ErrnoGuard keep_errno;
  SectionArenas& section = sections[index];
  ::pthread_mutex_lock(&creation);
  const std::size_t turn = index < kFirstObjectSection ? section.turn++ : 0;
  std::optional<unsigned>& arena = section.arenas[turn % kArenasEach];
  if (!arena) arena = create(section);
  const std::optional<unsigned> picked = arena;
  ::pthread_mutex_unlock(&creation);
  return picked;
}

void purge() {
  const kernel::ErrnoGuard keep_errno;
  static_assert(MALLCTL_ARENAS_ALL == 4096);
  far_je_mallctl("arena.4096.purge", nullptr, nullptr, nullptr, 0);
}

// jemalloc starts under `creation`, so its handlers cannot appear in the middle of a fork.
void before_fork() {
  ::pthread_mutex_lock(&creation);
  run(jemalloc_fork_handlers.before);
}

void after_fork_in_parent() {
  run(jemalloc_fork_handlers.in_parent);
  ::pthread_mutex_unlock(&creation);
}

void after_fork_in_child() {
  run(jemalloc_fork_handlers.in_child);
  ::pthread_mutex_unlock(&creation);
}

}  // namespace far::shim::arenas
