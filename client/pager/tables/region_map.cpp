#include "client/pager/tables/region_map.h"

namespace far {

void RegionMap::recover(const Region& region) {
  // A kill during a split or a merge leaves one record inside another, with the same traits.
  if (find(region.range.first) != nullptr) return mirror_.remove_region(region);
  regions_[region.range.first] = region;
}

void RegionMap::save() const {
  for (const auto& [first, region] : regions_) mirror_.add_region(region);
}

RegionMap::Index::const_iterator RegionMap::first_ending_after(PageNumber page) const {
  auto at = regions_.upper_bound(page);
  if (at != regions_.begin() && std::prev(at)->second.range.end > page) --at;
  return at;
}

const Region* RegionMap::find(PageNumber page) const {
  const auto at = first_ending_after(page);
  return at != regions_.end() && at->first <= page ? &at->second : nullptr;
}

const Region* RegionMap::find_below(PageNumber page) const {
  const auto after = regions_.upper_bound(page);
  return after == regions_.begin() ? nullptr : &std::prev(after)->second;
}

std::vector<Region> RegionMap::within(PageRange range) const {
  std::vector<Region> regions;
  if (range.empty()) return regions;
  for (auto at = first_ending_after(range.first); at != regions_.end() && at->first < range.end;
       ++at) {
    const Region& region = at->second;
    regions.push_back({region.range.within(range), region.traits});
  }
  return regions;
}

std::optional<Region> RegionMap::first_within(PageRange range) const {
  const auto at = first_ending_after(range.first);
  if (at == regions_.end() || at->first >= range.end) return {};
  return Region{at->second.range.within(range), at->second.traits};
}

void RegionMap::assign(PageRange range, RegionTraits traits) {
  erase(range);
  add({range, traits});
  merge_at(range.end);
  merge_at(range.first);
}

void RegionMap::retag(const Region& region) {
  split_at(region.range.first);
  split_at(region.range.end);
  for (auto at = regions_.lower_bound(region.range.first);
       at != regions_.end() && at->first < region.range.end; ++at) {
    change(at->second, {at->second.range, region.traits});
  }
  merge_at(region.range.end);
  merge_at(region.range.first);
}

void RegionMap::erase(PageRange range) {
  split_at(range.first);
  split_at(range.end);
  auto at = regions_.lower_bound(range.first);
  while (at != regions_.end() && at->first < range.end) {
    mirror_.remove_region(at->second);
    at = regions_.erase(at);
  }
}

void RegionMap::add(const Region& region) {
  mirror_.add_region(region);
  regions_[region.range.first] = region;
}

void RegionMap::change(Region& region, const Region& to) {
  mirror_.change_region(std::exchange(region, to), to);
}

void RegionMap::split_at(PageNumber page) {
  const auto after = regions_.lower_bound(page);
  if (after == regions_.begin()) return;
  Region& whole = std::prev(after)->second;
  if (whole.range.end <= page) return;
  add({{page, whole.range.end}, whole.traits});
  change(whole, {{whole.range.first, page}, whole.traits});
}

void RegionMap::merge_at(PageNumber page) {
  const auto after = regions_.find(page);
  if (after == regions_.end() || after == regions_.begin()) return;
  Region& before = std::prev(after)->second;
  if (before.range.end != page || before.traits != after->second.traits) return;
  change(before, {{before.range.first, after->second.range.end}, before.traits});
  mirror_.remove_region(after->second);
  regions_.erase(after);
}

}  // namespace far
