#pragma once

#include <map>

#include "policies/tuning/profile.h"

namespace far::cli {

/// Finds the stride and the locality in the order of one object's fetches.
class FetchPattern {
 public:
  /// Returns whether it goes on where a recent fetch ended.
  bool add(PageRange range);

  std::int64_t stride() const;
  const tuning::PerLineSize& lines() const { return lines_; }

 private:
  void vote(std::int64_t stride, double pages);

  /// Enough for a few streams at once.
  std::array<PageRange, 8> latest_{};
  std::size_t fetches_ = 0;
  double pages_ = 0;
  std::map<std::int64_t, double> votes_;
  tuning::PerLineSize lines_{};
};

}  // namespace far::cli
