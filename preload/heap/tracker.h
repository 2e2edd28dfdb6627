#pragma once

#include <cstdint>

#include "preload/heap/early_mappings.h"
#include "proto/shim_channel.h"

/// Tells fard which mappings are heap. Until the heap is attached it only remembers them.
/// Every call keeps errno. All but heap_is_large() need the LayoutLock.
namespace far::shim::tracker {

void on_mapped(PageRange range, std::uint32_t section, Owner owner);
void on_unmapped(PageRange range);
void on_remapped(PageRange before, PageRange after, bool source_kept);
/// Memory that cannot be heap, but is worth reporting if there is much of it.
void on_shared_mapping(Bytes size);
/// MADV_DONTNEED or MADV_DONTNEED_LOCKED, with madvise's result and errno.
int discard(PageRange range, int advice);
/// Lets fard see that every earlier call has ended, so that it takes none to have raced the fork.
void before_fork();

/// Has fard put a shared region's pages into a new mapping, which nothing can touch yet.
bool map_region(PageRange range, std::uint32_t section, std::uint64_t ticket);
/// The process must be attached. It needs no lock.
Token own_token();

/// Brings the pages of `range` home, and makes it heap no more. Returns false if some cannot come.
bool release(PageRange range);
/// Has fard end the evictor. The caller must then forget the Channel.
void dismiss_evictor();

/// Whether it is time to attach.
inline bool heap_is_large() { return early_mappings::is_large(); }
/// Starts to use `channel`, and hands over what was remembered.
void on_attached(Channel& channel, PageNumber doorbell, PageNumber identity);

}  // namespace far::shim::tracker
