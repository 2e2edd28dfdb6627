#pragma once

#include <map>
#include <optional>
#include <vector>

#include "client/pager/tables.h"

namespace far {

struct Region {
  PageRange range;
  RegionTraits traits;
};

/// One process's registered ranges. Repeating a change that a kill interrupted completes it.
class RegionMap {
 public:
  RegionMap(RecordFile<RegionRecord>& file, ProcessId owner) : file_(file), owner_(owner) {}

  /// Takes back a record of this process after a restart. Call it for all, in order of address.
  void recover(std::uint32_t index);

  const RegionRecord* find(PageNumber page) const;
  /// The nearest region that starts at or below `page`.
  const RegionRecord* find_below(PageNumber page) const;
  /// The regions that overlap `range`, cut to fit it.
  std::vector<Region> within(PageRange range) const;
  std::optional<PageRange> first_within(PageRange range) const;
  std::size_t size() const { return records_.size(); }

  void assign(PageRange range, RegionTraits traits);
  /// Gives the tracked parts of `range` new traits, without ever leaving them untracked.
  void retag(const Region& region);
  void erase(PageRange range);

 private:
  using Index = std::map<PageNumber, std::uint32_t>;

  Index::const_iterator first_ending_after(PageNumber page) const;
  void add(PageRange range, RegionTraits traits);
  void split_at(PageNumber page);
  void merge_at(PageNumber page);

  RecordFile<RegionRecord>& file_;
  ProcessId owner_;
  Index records_;
};

}  // namespace far
