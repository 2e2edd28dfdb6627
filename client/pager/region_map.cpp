#include "client/pager/region_map.h"

namespace far {

void RegionMap::recover(std::uint32_t index) {
  // A kill during a split or a merge leaves one record inside another, with the same traits.
  const PageRange range = file_[index].range;
  if (find(range.first) != nullptr) {
    file_.release(index);
    return;
  }
  records_[range.first] = index;
}

RegionMap::Index::const_iterator RegionMap::first_ending_after(PageNumber page) const {
  auto at = records_.upper_bound(page);
  if (at != records_.begin() && file_[std::prev(at)->second].range.end > page) --at;
  return at;
}

const RegionRecord* RegionMap::find(PageNumber page) const {
  const auto at = first_ending_after(page);
  return at != records_.end() && at->first <= page ? &file_[at->second] : nullptr;
}

const RegionRecord* RegionMap::find_below(PageNumber page) const {
  const auto after = records_.upper_bound(page);
  return after == records_.begin() ? nullptr : &file_[std::prev(after)->second];
}

std::vector<Region> RegionMap::within(PageRange range) const {
  std::vector<Region> regions;
  if (range.empty()) return regions;
  for (auto at = first_ending_after(range.first); at != records_.end() && at->first < range.end;
       ++at) {
    const RegionRecord& record = file_[at->second];
    regions.push_back({record.range.within(range), record.traits});
  }
  return regions;
}

std::optional<PageRange> RegionMap::first_within(PageRange range) const {
  const auto at = first_ending_after(range.first);
  if (at == records_.end() || at->first >= range.end) return {};
  return file_[at->second].range.within(range);
}

void RegionMap::assign(PageRange range, RegionTraits traits) {
  erase(range);
  add(range, traits);
  merge_at(range.end);
  merge_at(range.first);
}

void RegionMap::retag(const Region& region) {
  split_at(region.range.first);
  split_at(region.range.end);
  for (auto at = records_.lower_bound(region.range.first);
       at != records_.end() && at->first < region.range.end; ++at) {
    file_[at->second].traits = region.traits;
  }
  merge_at(region.range.end);
  merge_at(region.range.first);
}

void RegionMap::erase(PageRange range) {
  split_at(range.first);
  split_at(range.end);
  auto at = records_.lower_bound(range.first);
  while (at != records_.end() && at->first < range.end) {
    file_.release(at->second);
    at = records_.erase(at);
  }
}

void RegionMap::add(PageRange range, RegionTraits traits) {
  const std::uint32_t index = file_.allocate();
  RegionRecord& record = file_[index];
  record.range = range;
  record.traits = traits;
  order_stores();
  record.owner = owner_;
  order_stores();
  records_[range.first] = index;
}

void RegionMap::split_at(PageNumber page) {
  const auto at = first_ending_after(page);
  if (at == records_.end() || at->first >= page) return;
  RegionRecord& record = file_[at->second];
  add({page, record.range.end}, record.traits);
  record.range.end = page;
  order_stores();
}

void RegionMap::merge_at(PageNumber page) {
  const auto after = records_.find(page);
  if (after == records_.end() || after == records_.begin()) return;
  RegionRecord& before = file_[std::prev(after)->second];
  if (before.range.end != page || before.traits != file_[after->second].traits) return;
  before.range.end = file_[after->second].range.end;
  file_.release(after->second);
  records_.erase(after);
}

}  // namespace far
