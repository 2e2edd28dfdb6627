#pragma once

#include "preload/rows/row_list.h"

/// far_gather, far_scatter and far_prefetch_batch. A plain access gives the right bytes at any
/// address, so that is what they do wherever short lines do not apply.
namespace far::shim::rows {

// These return 0 or an error number, and may change errno.
int gather(Rows rows, std::byte* out);
int scatter(Rows rows, const std::byte* in);
/// Returns how many were taken.
std::size_t prefetch(Rows rows);

}  // namespace far::shim::rows
