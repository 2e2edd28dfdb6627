#pragma once

#include <map>

#include "base/units.h"

namespace far {

/// A set of pages, kept as ranges.
class RangeSet {
 public:
  bool empty() const { return ends_.empty(); }
  std::size_t range_count() const { return ends_.size(); }
  /// The lowest range. The set must not be empty.
  PageRange front() const { return {ends_.begin()->first, ends_.begin()->second}; }
  bool contains(PageNumber page) const {
    const auto above = ends_.upper_bound(page);
    return above != ends_.begin() && page < std::prev(above)->second;
  }

  void add(PageRange range);
  /// Returns whether any of it was there.
  bool remove(PageRange range);
  /// Adds all of `other`.
  void add(const RangeSet& other);

 private:
  std::map<PageNumber, PageNumber> ends_;
};

}  // namespace far
