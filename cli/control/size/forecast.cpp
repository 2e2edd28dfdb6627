#include "cli/control/size/forecast.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/control/table.h"
#include "policies/job_config.h"

namespace far::cli::sizing {
namespace {

using Point = Forecast::Point;

constexpr int kStepPercent = 5;
/// A stream waits about once for each chunk, and a few times to get going.
constexpr double kPagesForEachWait = 300;
/// Threads that miss together still share fard's worker, and their cores with it.
constexpr double kLeastMiss = 40e-6;
constexpr std::array kTabled{10, 25, 50, 75, 90, 100};
constexpr int kPlotRows = 6;
constexpr int kPlotColumnsEach = 3;

Point point_of(const Traffic& traffic, const LinkCosts& link, double seconds) {
  const auto whole = [](double count) { return static_cast<std::uint64_t>(std::llround(count)); };
  const double added = std::max(traffic.serial * link.miss, traffic.scattered * kLeastMiss) +
                       traffic.streamed * link.streamed + traffic.written * link.written;
  return {.misses = whole(traffic.scattered + traffic.streamed / kPagesForEachWait),
          .fetched = to_bytes(Pages{whole(traffic.scattered + traffic.streamed)}),
          .written = to_bytes(Pages{whole(traffic.written)}),
          .slowdown = 1 + added / seconds};
}

/// The samples are few, so one budget can look better than a larger one. None is.
void even_out(std::vector<Point>& curve) {
  for (std::size_t index = curve.size() - 1; index > 0; --index) {
    Point& smaller = curve[index - 1];
    smaller.misses = std::max(smaller.misses, curve[index].misses);
    smaller.fetched = std::max(smaller.fetched, curve[index].fetched);
    smaller.written = std::max(smaller.written, curve[index].written);
    smaller.slowdown = std::max(smaller.slowdown, curve[index].slowdown);
  }
}

/// Bars on a logarithmic scale from 1, since a cliff would flatten all else.
void plot(std::FILE* stream, const std::vector<Point>& curve, std::string_view title,
          double (*value)(const Point&), std::string (*label)(double)) {
  const double top = value(curve.front());
  if (top < 1.005) return;
  fmt::print(stream, "\n{}\n", title);
  for (int row = kPlotRows; row > 0; --row) {
    std::string bars;
    for (const Point& point : curve) {
      const double height = std::log(std::max(value(point), 1.0)) / std::log(top) * kPlotRows;
      bars += height >= row - 0.25 ? " ##" : height >= row - 0.75 ? " .." : "   ";
    }
    bars.erase(bars.find_last_not_of(' ') + 1);
    fmt::print(stream, "{:>9} |{}\n", label(std::pow(top, 1.0 * row / kPlotRows)), bars);
  }
  std::string marks;
  for (const int percent : {25, 50, 75, 100}) {
    const std::size_t end = percent / kStepPercent * std::size_t{kPlotColumnsEach} + 1;
    marks += fmt::format("{:>{}}%", percent, end - marks.size() - 1);
  }
  fmt::print(stream, "{:>9} +{:-<{}}\n{:>11}{} local\n", "", "", marks.size(), "", marks);
}

}  // namespace

Forecast::Forecast(const Observation& observation, const LinkCosts& its_link,
                   Percentage its_tolerance)
    : link(its_link),
      tolerance(its_tolerance),
      seconds(observation.own_seconds()),
      heap(observation.peak_heap()),
      fixed(observation.fixed()),
      unmovable{observation.job().peak_unmovable_bytes()},
      files{observation.job().peak_file_bytes()} {
  std::vector<double> budgets;
  for (int percent = kStepPercent; percent <= 100; percent += kStepPercent) {
    const Pages budget = to_pages(std::max(heap * percent / 100, kSmallestBudget));
    budgets.push_back(static_cast<double>(budget.count));
  }
  for (const Traffic& traffic :
       predict_traffic(observation.samples(), observation.counted(), budgets)) {
    const Bytes local = to_bytes(Pages{static_cast<std::uint64_t>(budgets[curve.size()])});
    Point point = local < heap ? point_of(traffic, link, seconds) : Point{};
    point.percent = static_cast<int>(curve.size() + 1) * kStepPercent;
    point.local = local;
    curve.push_back(point);
  }
  even_out(curve);
  recommended = *std::ranges::find_if(
      curve, [&](const Point& point) { return point.slowdown <= 1 + tolerance.fraction(); });
}

std::string Forecast::json() const {
  using Json = nlohmann::ordered_json;
  Json object{{"version", 1},
              {"peak_bytes", (heap + fixed).count},
              {"heap_bytes", heap.count},
              {"fixed_bytes", fixed.count},
              {"recommended_bytes", recommended.local.count},
              {"seconds", seconds},
              {"miss_seconds", link.miss},
              {"streamed_page_seconds", link.streamed},
              {"written_page_seconds", link.written}};
  for (const Point& point : curve) {
    object["curve"].push_back({{"local_bytes", point.local.count},
                               {"misses", point.misses},
                               {"fetched_bytes", point.fetched.count},
                               {"written_bytes", point.written.count},
                               {"slowdown", point.slowdown}});
  }
  return object.dump(2) + '\n';
}

void Forecast::print(std::FILE* stream) const {
  fmt::print(stream, "In {:.1f} s it had up to {} of heap, and {} that cannot leave.\n", seconds,
             format_size(heap), format_size(fixed));
  fmt::print(stream, "Of that, {} is shared, locked or read-only, and {} is files.\n",
             format_size(unmovable), format_size(std::min(files, fixed - unmovable)));
  fmt::print(stream, "A miss takes {:.0f} µs, and a stream runs at {:.1f} GB/s.\n\n",
             link.miss * 1e6, kPageSize / link.streamed / 1e9);

  Table table({{"LOCAL", kRight},
               {"BUDGET", kRight},
               {"IN-ALL", kRight},
               {"MISSES", kRight},
               {"FETCHED", kRight},
               {"SLOWDOWN", kRight}});
  for (const Point& point : curve) {
    if (point.percent != recommended.percent && std::ranges::count(kTabled, point.percent) == 0)
      continue;
    table.add({fmt::format("{}%", point.percent), format_size(point.local),
               format_size(point.local + fixed), std::to_string(point.misses),
               format_size(point.fetched), fmt::format("{:.2f}x", point.slowdown)});
  }
  for (const std::string& line : table.lines()) fmt::print(stream, "{}\n", line);

  plot(
      stream, curve, "Misses", [](const Point& point) { return static_cast<double>(point.misses); },
      [](double count) { return fmt::format("{:.0f}", count); });
  plot(
      stream, curve, "Slowdown", [](const Point& point) { return point.slowdown; },
      [](double times) { return fmt::format("{:.2f}x", times); });

  const Bytes saved = heap.beyond(recommended.local);
  fmt::print(stream, "\nThe least budget within {:g}% is --local {}M, which saves {} of {}.\n",
             tolerance.fraction() * 100, (recommended.local + mib(1) - Bytes{1}).count >> 20U,
             saved == Bytes{} ? "none" : format_size(saved), format_size(heap + fixed));
}

}  // namespace far::cli::sizing
