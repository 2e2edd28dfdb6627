#pragma once

#include "client/pager/layout/process.h"

namespace far {

/// Finds the sections of pages, most of which lie in the same region as the last.
class SectionFinder {
 public:
  explicit SectionFinder(const Process& process) : regions_(process.regions) {}

  std::uint8_t operator()(PageNumber page) { return traits_at(page).section; }
  RegionTraits traits_at(PageNumber page) {
    if (!last_.range.contains(page)) {
      const Region* found = regions_.find(page);
      last_ = found != nullptr ? *found : Region{};
    }
    return last_.traits;
  }

 private:
  const RegionMap& regions_;
  Region last_;
};

}  // namespace far
