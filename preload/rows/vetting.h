#pragma once

#include "preload/rows/row_list.h"

namespace far::shim::rows {

struct Verdict {
  int error = 0;
  /// Only a loop of plain copies does what the caller asks: the order matters, since some of its
  /// memory overlaps, or a row is protected and must fault.
  bool must_be_plain = false;
};

/// Checks a whole call before any byte is changed. `access` is what the rows get: PROT_READ or
/// PROT_WRITE.
Verdict vet(Rows rows, const std::byte* buffer, int access);

}  // namespace far::shim::rows
