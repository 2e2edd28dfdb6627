#pragma once

#include "client/pager/evict/residency.h"

namespace far {

// A fault costs as much as zeroing dozens of pages, so new memory is filled in runs. These take the
// `region` that holds the touched page.

/// The aligned block around `page` whose unused pages should all get zeros.
PageRange first_touch_block(Process& process, const Residency& residency, PageNumber page,
                            const Region& region);

/// A whole `chunk` is getting zeros. If the program came through those before it, this queues the
/// next too. For each chunk that is written before it is in, the kernel zeroes a huge page in vain.
void fill_ahead(Process& process, PageRange chunk, const Region& region);

}  // namespace far
