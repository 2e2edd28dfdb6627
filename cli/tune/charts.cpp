#include "cli/tune/charts.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace far::cli {
namespace {

using tuning::Profile;

constexpr double kWide = 900;
constexpr double kRow = 24;
constexpr double kLetterWidth = 7;

std::string svg(std::string_view kind, std::string_view title, double width, double height,
                const std::string& body) {
  return fmt::format(R"(<svg class="{}" role="img" aria-label="{}" viewBox="0 0 {} {}">{}</svg>)",
                     kind, html_text(title), width, height, body);
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     html_text(text));
}

std::string rule(std::string_view kind, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", kind,
                     x1, y1, x2, y2);
}

std::string bar(std::string_view kind, double x, double row, double width, std::string_view tip) {
  return fmt::format(
      R"(<rect class="{}" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)",
      kind, x, row * kRow + 3, std::max(width, 1.0), kRow - 6, html_text(tip));
}

double baseline(double row) { return row * kRow + 16; }

/// Places stretches of time to the right of the rows' names.
struct TimeAxis {
  static constexpr double kLeft = 300;
  static constexpr std::size_t kLongestName = 40;

  double x(double seconds) const {
    return kLeft + std::min(seconds / end, 1.0) * (kWide - kLeft - 24);
  }
  std::string span(std::string_view kind, double row, double from, double to,
                   std::string_view what) const {
    return bar(kind, x(from), row, x(to) - x(from),
               fmt::format("{}, {:.2f} to {:.2f} s", what, from, to));
  }

  double end;
};

std::string phase_row(const Profile& profile, const tuning::Plan& plan, const TimeAxis& axis) {
  std::vector<std::size_t> phase_of(profile.stretches.size());
  for (std::size_t phase = 0; phase < plan.phases.size(); ++phase) {
    for (const std::size_t stretch : plan.phases[phase].stretches) phase_of[stretch] = phase;
  }
  std::string body = label(TimeAxis::kLeft - 8, baseline(0), "end", "Phase");
  for (std::size_t first = 0, last = 0; first < phase_of.size(); first = ++last) {
    while (last + 1 < phase_of.size() && phase_of[last + 1] == phase_of[first]) ++last;
    const double from = profile.stretches[first].start;
    const double to = profile.stretches[last].end;
    const std::string number = std::to_string(phase_of[first] + 1);
    body += axis.span("phase", 0, from, to, "Phase " + number);
    if (axis.x(to) - axis.x(from) > kLetterWidth * static_cast<double>(number.size() + 1)) {
      body += label(axis.x((from + to) / 2), baseline(0), "middle", number);
    }
  }
  return body;
}

}  // namespace

std::string html_text(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::string miss_ratio_chart(const Profile& profile, std::size_t object) {
  constexpr double kLeft = 42, kRight = 280, kTop = 10, kBottom = 130;
  constexpr int kSteps = 64;
  const double size = profile.objects[object].size;
  const auto x = [&](double share) { return kLeft + share * (kRight - kLeft); };
  const auto y = [&](double ratio) { return kBottom - std::min(ratio, 1.0) * (kBottom - kTop); };

  std::string body;
  for (const double ratio : {0.0, 0.5, 1.0}) {
    body += rule("grid", kLeft, y(ratio), kRight, y(ratio)) +
            label(kLeft - 6, y(ratio) + 4, "end", fmt::format("{}%", ratio * 100));
  }
  body += label(kLeft, kBottom + 16, "start", "0") +
          label(x(0.5), kBottom + 16, "middle", tuning::format_pages(size / 2)) +
          label(kRight, kBottom + 16, "end", tuning::format_pages(size));
  if (const double budget = tuning::amount(profile.budget); budget < size) {
    body += rule("budget", x(budget / size), kTop, x(budget / size), kBottom);
  }
  body += R"(<polyline points=")";
  for (int step = 0; step <= kSteps; ++step) {
    const double share = static_cast<double>(step) / kSteps;
    body += fmt::format("{:.1f},{:.1f} ", x(share), y(profile.miss_ratio(object, size * share)));
  }
  return svg("curve", "Miss ratio against local memory", kRight + 6, kBottom + 22, body + R"("/>)");
}

std::string timeline_chart(const Profile& profile, std::size_t objects, const tuning::Plan& plan) {
  constexpr int kTicks = 4;
  const TimeAxis axis{std::max(profile.seconds, 1e-3)};
  const double first_row = plan.phases.empty() ? 0 : 1;
  const double rows = first_row + static_cast<double>(objects);
  std::string body;
  for (int tick = 0; tick <= kTicks; ++tick) {
    const double seconds = axis.end * tick / kTicks;
    body += rule("grid", axis.x(seconds), 0, axis.x(seconds), rows * kRow) +
            label(axis.x(seconds), baseline(rows), "middle", fmt::format("{:.2f} s", seconds));
  }
  if (!plan.phases.empty()) body += phase_row(profile, plan, axis);
  for (std::size_t number = 0; number < objects; ++number) {
    const tuning::Object& object = profile.objects[number];
    const double row = first_row + static_cast<double>(number);
    std::string name = object.label();
    if (name.size() > TimeAxis::kLongestName)
      name = "…" + name.substr(name.size() - TimeAxis::kLongestName + 4);
    body += label(0, baseline(row), "start", fmt::format("{}. {}", number + 1, name)) +
            axis.span("alive", row, object.born, object.died, "Alive");
    for (const tuning::Stretch& stretch : profile.stretches) {
      for (const tuning::Use& use : stretch.uses) {
        if (use.object != number || !use.active) continue;
        body += axis.span("used", row, stretch.start, stretch.end, "In use");
      }
    }
  }
  return svg("timeline", "When each object is in use", kWide, (rows + 1) * kRow, body);
}

std::string time_chart(double before, double after) {
  constexpr double kLeft = 60;
  const auto row = [&](std::string_view kind, double at, std::string_view name, double seconds) {
    const double width = seconds / std::max(before, after) * (kWide - 2 * kLeft - 20);
    const std::string time = fmt::format("{:.2f} s", seconds);
    return label(0, baseline(at), "start", name) + bar(kind, kLeft, at, width, time) +
           label(kLeft + width + 8, baseline(at), "start", time);
  };
  return svg("times", "Time before and after", kWide, 2 * kRow,
             row("alive", 0, "Before", before) + row("used", 1, "After", after));
}

}  // namespace far::cli
