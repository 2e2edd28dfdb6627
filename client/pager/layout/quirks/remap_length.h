#pragma once

#include <span>

#include "base/userfault.h"
#include "client/pager/tables/region_map.h"

/// Works out how much an mremap moved, on a kernel whose event has the length before shrinking.
namespace far {

struct RemapLength {
  Pages pages;
  /// If not, further events may tell otherwise.
  bool certain = false;
};

/// Judges by the events that came after the remap's, and the regions as they were before it.
RemapLength find_remap_length(PageRange source, std::span<const UserfaultMessage> later,
                              const RegionMap& regions);
/// A target reaches neither into its source nor out of the address space.
Pages longest_possible(const UserfaultMessage& remap);

}  // namespace far
