#pragma once

#include <cstddef>

#include "base/units.h"

/// As a thread ends, the kernel clears its id and marks its robust mutexes, and it fetches no page
/// to do so. So the pages that hold such words stay local. Every call keeps errno.
namespace far::shim::exit_words {

/// Returns once the pages are local.
void keep(const void* start, std::size_t size);
/// A list that is not libc's may lead anywhere, so no page leaves from then on.
void keep_robust_list(const void* head);
// These two need the LayoutLock.
/// For memory whose content has gone.
void forget(PageRange range);
void move(PageRange before, PageRange after);

/// The evictor holds one while it moves pages, and may ask only then.
class Eviction {
 public:
  Eviction();
  Eviction(const Eviction&) = delete;
  Eviction& operator=(const Eviction&) = delete;
  ~Eviction();
};
/// The part of `range` before its first page that must stay.
PageRange movable_start_of(PageRange range);

}  // namespace far::shim::exit_words
