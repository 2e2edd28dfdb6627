#include "client/pager/tables/range_set.h"

namespace far {

void RangeSet::add(PageRange range) {
  if (range.empty()) return;
  auto at = ends_.upper_bound(range.first);
  if (at != ends_.begin() && std::prev(at)->second >= range.first) --at;
  for (; at != ends_.end() && at->first <= range.end; at = ends_.erase(at)) {
    range = {std::min(range.first, at->first), std::max(range.end, at->second)};
  }
  ends_[range.first] = range.end;
}

bool RangeSet::remove(PageRange range) {
  if (range.empty()) return false;
  auto at = ends_.upper_bound(range.first);
  if (at != ends_.begin() && std::prev(at)->second > range.first) --at;
  bool found = false;
  while (at != ends_.end() && at->first < range.end) {
    const PageRange old{at->first, at->second};
    at = ends_.erase(at);
    if (old.first < range.first) ends_[old.first] = range.first;
    if (old.end > range.end) ends_[range.end] = old.end;
    found = true;
  }
  return found;
}

void RangeSet::add(const RangeSet& other) {
  for (const auto& [first, end] : other.ends_) add(PageRange{first, end});
}

}  // namespace far
