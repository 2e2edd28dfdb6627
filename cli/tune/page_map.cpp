#include "cli/tune/page_map.h"

namespace far::cli {

void PageMap::for_each_part(PageRange range, const Visit& visit) const {
  auto at = owners_.upper_bound(range.first);
  if (at != owners_.begin()) --at;
  for (; at != owners_.end() && at->first < range.end; ++at) {
    const PageRange part = range.within({at->first, at->second.end});
    if (part.empty()) continue;
    if (range.first < part.first) visit({range.first, part.first}, 0);
    visit(part, at->second.object);
    range.first = part.end;
  }
  if (!range.empty()) visit(range, 0);
}

std::size_t PageMap::object_at(PageNumber page) const {
  std::size_t found = 0;
  for_each_part(PageRange::of(page, Pages{1}),
                [&](PageRange, std::size_t object) { found = object; });
  return found;
}

void PageMap::split_at(PageNumber page) {
  auto below = owners_.lower_bound(page);
  if (below == owners_.begin() || (--below)->second.end <= page) return;
  owners_[page] = below->second;
  below->second.end = page;
}

void PageMap::assign(PageRange range, std::size_t object) {
  if (range.empty()) return;
  split_at(range.first);
  split_at(range.end);
  owners_.erase(owners_.lower_bound(range.first), owners_.lower_bound(range.end));
  if (object != 0) owners_[range.first] = {range.end, object};
}

void PageMap::set(Bits& bits, PageRange range, bool filled, const Visit& visit) const {
  for (PageNumber first = range.first; first < range.end;) {
    PageNumber end = first;
    for (; end < range.end && bits[end.index % bits.size()] != filled; ++end) {
      bits[end.index % bits.size()] = filled;
    }
    if (first < end) for_each_part({first, end}, visit);
    first = end + Pages{1};
  }
}

void PageMap::fill(PageRange range, const Visit& visit) {
  set(filled_[range.first.rounded_down(kChunkPages)], range, true, visit);
}

void PageMap::clear(PageRange range, const Visit& visit) {
  for (auto at = filled_.lower_bound(range.first.rounded_down(kChunkPages));
       at != filled_.end() && at->first < range.end;) {
    set(at->second, range.within(PageRange::of(at->first, kChunkPages)), false, visit);
    at = at->second.none() ? filled_.erase(at) : std::next(at);
  }
}

PageMap PageMap::layout() const {
  PageMap copy;
  copy.owners_ = owners_;
  return copy;
}

}  // namespace far::cli
