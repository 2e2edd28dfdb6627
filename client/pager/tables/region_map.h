#pragma once

#include <map>
#include <optional>
#include <vector>

#include "client/pager/tables/mirror.h"

namespace far {

/// One process's registered ranges. Repeating a change that a kill interrupted completes it.
class RegionMap {
 public:
  explicit RegionMap(Mirror& mirror) : mirror_(mirror) {}

  /// Takes back a region that the Mirror has adopted. Call it for all, in order of address.
  void recover(const Region& region);
  /// Adds everything to a Mirror that is being saved.
  void save() const;

  /// The result lasts until the next change.
  const Region* find(PageNumber page) const;
  /// The nearest region that starts at or below `page`.
  const Region* find_below(PageNumber page) const;
  /// The regions that overlap `range`, cut to fit it.
  std::vector<Region> within(PageRange range) const;
  std::optional<Region> first_within(PageRange range) const;
  std::size_t size() const { return regions_.size(); }

  void assign(PageRange range, RegionTraits traits);
  /// Gives the tracked parts of `range` new traits, without ever leaving them untracked.
  void retag(const Region& region);
  void erase(PageRange range);

 private:
  using Index = std::map<PageNumber, Region>;

  Index::const_iterator first_ending_after(PageNumber page) const;
  void add(const Region& region);
  void change(Region& region, const Region& to);
  void split_at(PageNumber page);
  void merge_at(PageNumber page);

  Mirror& mirror_;
  Index regions_;
};

}  // namespace far
