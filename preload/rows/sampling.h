#pragma once

#include "preload/rows/row_list.h"

/// The calls of rows.h under `far profile`. They first report the rows in sampled pages.
namespace far::shim::rows::sampling {

int gather(Rows rows, std::byte* out);
int scatter(Rows rows, const std::byte* in);
std::size_t prefetch(Rows rows);

}  // namespace far::shim::rows::sampling
