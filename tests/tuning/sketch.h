#pragma once

#include <algorithm>
#include <cmath>
#include <random>

#include "policies/tuning/profile.h"

namespace far::tuning {

inline constexpr double kMiB = 256;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  double fraction() { return static_cast<double>(below(1001)) / 1000; }

 private:
  std::mt19937_64 engine_;
};

/// Builds the profile of an imagined program.
class Sketch {
 public:
  explicit Sketch(double budget) {
    profile.budget = whole(budget);
    for (std::size_t line = 0; line < kLineSizes; ++line) {
      profile.link.miss[line] = 25e-6 + 2e-6 * std::exp2(line);
    }
  }

  /// One without a stride is read uniformly.
  std::size_t object(std::string name, double size, std::int64_t stride = 0) {
    Object& made = profile.objects.emplace_back();
    made = {.context = profile.objects.size(),
            .calls = {{.function = std::move(name)}},
            .size = size,
            .stall = 1,
            .stride = stride};
    for (std::size_t line = 0; line < kLineSizes; ++line) {
      made.lines[line] = stride == 1 ? size / std::exp2(line) : size;
    }
    return profile.objects.size() - 1;
  }

  /// One of which short rows are gathered at random.
  std::size_t table(std::string name, double size, std::uint64_t row_size) {
    const std::size_t made = object(std::move(name), size);
    profile.objects[made].rows = {Bytes{row_size}, 0.1, 0.9};
    return made;
  }

  void stretch(const std::vector<std::size_t>& active, const std::vector<std::size_t>& idle = {}) {
    Stretch& made = profile.stretches.emplace_back(Stretch{profile.seconds, profile.seconds + 1});
    profile.seconds = made.end;
    for (const std::size_t object : idle)
      made.uses.push_back({object, profile.objects[object].size});
    for (const std::size_t object : active) {
      const Object& facts = profile.objects[object];
      Use use{object, facts.size, true};
      use.prefetched = facts.stride == 0 ? 0 : 1;
      for (std::size_t point = 0; point < FootprintCurve::kPoints; ++point) {
        const double window = FootprintCurve::window(point);
        use.footprint.pages[point] =
            facts.size * (facts.stride == 0 ? 1 - std::exp(-20 * window) : window);
      }
      made.uses.push_back(use);
    }
  }

  Profile profile;
};

}  // namespace far::tuning
