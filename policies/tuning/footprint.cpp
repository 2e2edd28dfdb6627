#include "policies/tuning/footprint.h"

#include <algorithm>
#include <cmath>

namespace far::tuning {
namespace {

/// One lucky sample in a short window would look like a huge rate.
constexpr int kFewestUses = 3;

}  // namespace

double FootprintCurve::window(std::size_t point) {
  return std::exp2((static_cast<double>(point) - (kPoints - 1)) / 2);
}

FootprintCurve FootprintCurve::estimate(std::vector<Wait> waits, double size, double used) {
  // Kaplan and Meier's estimate, since many waits are cut short.
  std::ranges::sort(waits, {}, &Wait::length);
  FootprintCurve footprint;
  double unused = 1;
  int uses = 0;
  std::size_t next = 0;
  for (std::size_t point = 0; point < kPoints; ++point) {
    for (; next < waits.size() && waits[next].length <= window(point); ++next) {
      if (!waits[next].ended_in_use) continue;
      unused *= 1 - 1 / static_cast<double>(waits.size() - next);
      ++uses;
    }
    footprint.pages[point] = uses < kFewestUses ? 0 : std::min((1 - unused) * size, used);
  }
  footprint.pages.back() = used;
  return footprint;
}

double FootprintCurve::misses(double room, double size) const {
  if (room >= size) return 0;
  const double first_uses = used() * (1 - room / size);
  // A true footprint is concave, so this follows the upper hull of the noisy one.
  double time = 0;
  double reached = 0;
  for (std::size_t from = 0; from < kPoints && room < used();) {
    const auto slope_to = [&](std::size_t point) {
      return (pages[point] - reached) / (window(point) - time);
    };
    std::size_t steepest = from;
    for (std::size_t point = from; point < kPoints; ++point) {
      if (slope_to(point) >= slope_to(steepest)) steepest = point;
    }
    if (pages[steepest] > room) {
      const double rate = slope_to(steepest);
      const double once_full = rate * (1 - time) - (room - reached);
      return first_uses + std::max(0.0, once_full - (used() - room));
    }
    time = window(steepest);
    reached = pages[steepest];
    from = steepest + 1;
  }
  return first_uses;
}

FootprintCurve& FootprintCurve::operator+=(const FootprintCurve& other) {
  for (std::size_t point = 0; point < kPoints; ++point) pages[point] += other.pages[point];
  return *this;
}

}  // namespace far::tuning
