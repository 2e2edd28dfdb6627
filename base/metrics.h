#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/units.h"

namespace far {

/// The figures of one scrape. The ending of a name gives its type, as Prometheus's conventions do:
/// "_total" is a counter, and any other a gauge.
class Metrics {
 public:
  struct Family {
    std::string_view name;
    std::string_view help;
  };
  /// A value may be any bytes.
  using Labels = std::vector<std::pair<std::string_view, std::string>>;

  Metrics();
  ~Metrics();

  void add(Family family, const Labels& labels, std::uint64_t count);
  void add(Family family, const Labels& labels, Bytes size) { add(family, labels, size.count); }
  void add(Family family, const Labels& labels, Pages size) { add(family, labels, to_bytes(size)); }
  void add(Family family, const Labels& labels, Duration time);
  /// `counts` has one for each of `bounds`, and then one for all that took longer.
  void add_histogram(Family family, const Labels& labels, std::span<const Duration> bounds,
                     std::span<const std::uint64_t> counts, Duration sum);

  /// In Prometheus's text format.
  std::string text() const;

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace far
