#include "base/metrics.h"

#include <fmt/format.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

namespace far {
namespace {

using prometheus::MetricType;

double in_seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

MetricType type_of(std::string_view name) {
  return name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
}

/// Prometheus drops a whole scrape for one value that is not UTF-8. Quoting escapes such bytes, and
/// keeps different texts different.
std::string label_value(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace

struct Metrics::Parts {
  prometheus::ClientMetric& add(Family family, MetricType type, const Labels& labels) {
    auto found = std::ranges::find(families, family.name, &prometheus::MetricFamily::name);
    if (found == families.end()) {
      found = families.insert(found, {std::string(family.name), std::string(family.help), type});
    }
    prometheus::ClientMetric& sample = found->metric.emplace_back();
    for (const auto& [name, value] : labels) {
      sample.label.push_back({std::string(name), label_value(value)});
    }
    return sample;
  }

  void add(Family family, const Labels& labels, double value) {
    prometheus::ClientMetric& sample = add(family, type_of(family.name), labels);
    sample.counter.value = sample.gauge.value = value;
  }

  std::vector<prometheus::MetricFamily> families;
};

Metrics::Metrics() : parts_(std::make_unique<Parts>()) {}
Metrics::~Metrics() = default;

void Metrics::add(Family family, const Labels& labels, std::uint64_t count) {
  parts_->add(family, labels, static_cast<double>(count));
}

void Metrics::add(Family family, const Labels& labels, Duration time) {
  parts_->add(family, labels, in_seconds(time));
}

void Metrics::add_histogram(Family family, const Labels& labels, std::span<const Duration> bounds,
                            std::span<const std::uint64_t> counts, Duration sum) {
  auto& histogram = parts_->add(family, MetricType::Histogram, labels).histogram;
  histogram.sample_sum = in_seconds(sum);
  for (std::size_t index = 0; index < counts.size(); ++index) {
    histogram.sample_count += counts[index];
    histogram.bucket.push_back(
        {histogram.sample_count, index < bounds.size() ? in_seconds(bounds[index])
                                                       : std::numeric_limits<double>::infinity()});
  }
}

std::string Metrics::text() const {
  return prometheus::TextSerializer().Serialize(parts_->families);
}

}  // namespace far
