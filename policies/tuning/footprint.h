#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace far::tuning {

/// How long a sampled page went unused, from a moment that had nothing to do with its use.
struct Wait {
  /// As a share of its stretch.
  double length = 0;
  /// Otherwise the stretch, or the page's life, ended first.
  bool ended_in_use = false;
};

/// How many distinct pages of an object a window of time uses, on average, within one stretch of a
/// run. That is the reuse distance of a page which waits so long, and the curve's slope where it
/// reaches a cache's size is that cache's rate of misses.
struct FootprintCurve {
  static constexpr std::size_t kPoints = 33;

  /// The window of a point, as a share of the stretch: each is √2 times the last, up to all of it.
  static double window(std::size_t point);
  /// For an object of `size` pages, of which the stretch used `used`.
  static FootprintCurve estimate(std::vector<Wait> waits, double size, double used);

  double used() const { return pages.back(); }
  /// In an LRU cache of `room` pages, which starts full of any pages of the object's `size`.
  double misses(double room, double size) const;
  FootprintCurve& operator+=(const FootprintCurve& other);

  std::array<double, kPoints> pages{};
};

}  // namespace far::tuning
