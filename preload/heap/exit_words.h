#pragma once

#include <pthread.h>

#include <cstddef>

#include "base/units.h"

/// As a thread ends, the kernel clears its id and marks its robust mutexes, and it fetches no page
/// to do so. So the pages that hold such words stay local. Every call keeps errno.
namespace far::shim::exit_words {

/// Returns once the pages are local.
void keep(const void* start, std::size_t size);
/// glibc puts a thread's record, with its id and its robust list, at the top of its stack.
void keep_thread_record(const pthread_attr_t& attributes);

/// A list that is not libc's may lead anywhere, so no page leaves from then on.
void keep_robust_list(const void* head);
/// For the evictor, and for pages that have never left.
void keep_in_place(PageRange range);
// These need the LayoutLock.
/// For memory whose content has gone.
void forget(PageRange range);
void move(PageRange before, PageRange after);

/// No page of `range` leaves until the next call.
void hold_back(PageRange range);

/// The evictor holds one while it moves pages, and may ask only then.
class EvictionGuard {
 public:
  EvictionGuard();
  EvictionGuard(EvictionGuard&&) = delete;
  ~EvictionGuard();
};
/// The part of `range` before its first page that must stay.
PageRange movable_start_of(PageRange range);

}  // namespace far::shim::exit_words
