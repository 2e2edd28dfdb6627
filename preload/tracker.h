#pragma once

#include <cstdint>

#include "proto/shim_channel.h"

/// Tells fard which mappings are heap. Until the heap is attached it only remembers them.
/// Every call keeps errno. All but before_growth() and heap_is_large() need the LayoutLock.
namespace far::shim::tracker {

/// Call it before an mremap that grows a mapping.
void before_growth();
void on_mapped(PageRange range, std::uint32_t section);
void on_unmapped(PageRange range);
void on_remapped(PageRange before, PageRange after, bool source_kept);
void on_fork_advice(PageRange range, Request::Kind kind);
/// Memory that cannot be heap, but is worth reporting if there is much of it.
void on_shared_mapping(Bytes size);
/// MADV_DONTNEED or MADV_DONTNEED_LOCKED, with madvise's result and errno.
int discard(PageRange range, int advice);

/// Whether it is time to attach.
bool heap_is_large();
/// Starts to use `channel`, and hands over what was remembered.
void on_attached(Channel& channel, PageNumber doorbell);

}  // namespace far::shim::tracker
