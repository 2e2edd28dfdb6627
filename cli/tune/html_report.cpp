#include "cli/tune/html_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "cli/tune/charts.h"
#include "policies/tuning/config_text.h"

namespace far::cli {
namespace {

using namespace tuning;
using Cells = std::vector<std::string>;

constexpr std::size_t kObjectsListed = 50;
constexpr std::size_t kObjectsDrawn = 12;
constexpr std::size_t kFunctionsShown = 25;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --ink: #1c2128; --soft: #57606a; --line: #d0d7de; --pale: #eaeef2; --mark: #1f6feb }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --soft: #9da7b1; --line: #444c56; --pale: #262c33; --mark: #58a6ff }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem }
p, figcaption, summary { overflow-wrap: anywhere }
pre { background: var(--pale); padding: .8rem; overflow-x: auto }
.wide { overflow-x: auto }
.wide > svg { min-width: 40rem }
table { border-collapse: collapse; width: 100%; font-size: 14px }
th, td { text-align: left; vertical-align: top; padding: .3rem .6rem; border-bottom: 1px solid var(--line); white-space: nowrap }
td:has(details) { white-space: normal; min-width: 14rem }
details ol { color: var(--soft); margin: .2rem 0; overflow-wrap: anywhere }
.curves { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 1.2rem; align-items: end }
figure { margin: 0 }
figcaption { font-size: 13px }
text { fill: var(--soft); font-size: 12px }
polyline { fill: none; stroke: var(--mark); stroke-width: 2 }
.grid { stroke: var(--line) }
.budget { stroke: var(--soft); stroke-dasharray: 4 3 }
.alive { fill: var(--line) }
.used { fill: var(--mark) }
.phase { fill: var(--pale); stroke: var(--soft) }
</style>
)";

std::string element(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>\n", tag, html_text(text));
}

std::string wide(const std::string& markup) { return "<div class=\"wide\">" + markup + "</div>\n"; }

/// The cells are markup.
std::string table(std::string_view id, const Cells& head, const std::vector<Cells>& rows) {
  std::string body;
  for (const Cells& row : rows) body += fmt::format("<tr><td>{}\n", fmt::join(row, "<td>"));
  return wide(fmt::format("<table id=\"{}\"><thead><tr><th>{}<tbody>{}</table>", id,
                          fmt::join(head, "<th>"), body));
}

std::string calls_of(const Object& object) {
  if (!object.has_context()) return html_text(object.label());
  std::string calls;
  for (const Call& call : object.calls) calls += element("li", call.label());
  return fmt::format("<details>{}Context <code>{:016x}</code><ol>{}</ol></details>",
                     element("summary", object.label()), object.context, calls);
}

std::string section_of(const Plan& plan, std::size_t object) {
  for (std::size_t group = 1; group < plan.groups.size(); ++group) {
    if (std::ranges::count(plan.groups[group].objects, object) > 0) {
      return plan.config.sections[group].name;
    }
  }
  return "default";
}

std::string objects_part(const Profile& profile, const Plan& plan) {
  std::vector<Cells> rows;
  for (std::size_t at = 0; at < std::min(profile.objects.size(), kObjectsListed); ++at) {
    const Object& object = profile.objects[at];
    const Pattern pattern = profile.pattern(at);
    rows.push_back({std::to_string(at + 1), calls_of(object), format_pages(object.size),
                    fmt::format("{:.2f} to {:.2f} s", object.born, object.died),
                    fmt::format("{:.0f}", object.misses), fmt::format("{:.2f} s", object.stall),
                    fmt::format("{:.0f}%", object.written * 100),
                    fmt::format("{}{}", name_of(pattern),
                                object.stride == 0 ? "" : fmt::format(" ({:+})", object.stride)),
                    html_text(section_of(plan, at))});
  }
  return element("h2", "Objects") +
         element("p",
                 fmt::format("Longest stall first; {} of {} are shown. An object is "
                             "all that is allocated from one calling context. Written is the "
                             "share of its evicted pages that had changed; a stride is in pages.",
                             rows.size(), profile.objects.size())) +
         table("objects",
               {"", "Allocated by", "Size", "Alive", "Misses", "Stall", "Written", "Pattern",
                "Section"},
               rows);
}

std::string rows_part(const Profile& profile) {
  std::string findings;
  for (const std::string& finding : describe_rows(profile)) findings += element("p", finding);
  return findings.empty() ? "" : element("h2", "Rows") + findings;
}

std::string functions_part(const Profile& profile) {
  std::vector<Cells> rows;
  for (std::size_t at = 0; at < std::min(profile.functions.size(), kFunctionsShown); ++at) {
    const auto& [place, misses, share, symbols] = profile.functions[at];
    rows.push_back({fmt::format("{:.0f}", misses), fmt::format("{:.0f}%", share * 100),
                    html_text(place.module), html_text(place.label())});
  }
  if (rows.empty()) return {};
  return element("h2", "Functions that miss most") +
         element("p", "The pages that each one missed.") +
         table("functions", {"Misses", "Share", "Module", "Function"}, rows);
}

std::string curves_part(const Profile& profile, std::size_t objects) {
  std::string figures;
  for (std::size_t at = 0; at < objects; ++at) {
    if (profile.misses(at, 0) == 0) continue;
    figures += "<figure>" +
               element("figcaption", fmt::format("{}. {}", at + 1, profile.objects[at].label())) +
               miss_ratio_chart(profile, at) + "</figure>\n";
  }
  return element("h2", "Miss-ratio curves") +
         element("p",
                 "The misses that each reused object would have with so much local memory of its "
                 "own, as a share of those with none. A dashed line is the whole budget.") +
         "<div class=\"curves\">" + figures + "</div>\n";
}

std::string phases_table(const JobConfig& config) {
  Cells head{"Phase"};
  for (std::size_t section = 1; section < config.sections.size(); ++section) {
    head.push_back(html_text(config.sections[section].name));
  }
  std::vector<Cells> rows;
  for (const PhaseConfig& phase : config.phases) {
    Cells& row = rows.emplace_back(1, std::to_string(rows.size() + 1));
    for (std::size_t section = 1; section < config.sections.size(); ++section) {
      const bool used = (phase.used & only_section(section)) != 0;
      const bool fetched = std::ranges::count(phase.fetch, section) > 0;
      const std::string size = format_pages(amount(*phase.sizes[section]));
      if (used) {
        row.push_back(size + (fetched ? ", fetched" : ""));
      } else if (*phase.sizes[section] > kSmallestShare) {
        row.push_back(size + (fetched ? ", fetched ahead" : ", kept"));
      } else {
        row.emplace_back("–");
      }
    }
  }
  return table("phases", head, rows);
}

std::string trials_part(const Verdict& verdict) {
  std::vector<Cells> rows;
  for (const Round& round : verdict.rounds) {
    rows.push_back({std::to_string(rows.size() + 1), html_text(round.change),
                    html_text(describe_times(round)), round.kept ? "kept" : "dropped"});
  }
  return element("h2", "Time before and after") + element("p", describe_outcome(verdict)) +
         wide(time_chart(verdict.before, verdict.after)) +
         (rows.empty() ? "" : table("rounds", {"Round", "Change", "Median time", "Outcome"}, rows));
}

std::string config_part(const Profile& profile, const Plan& plan) {
  std::string lines;
  const std::string text = config_text(profile, plan);
  for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = text.find('\n', start);
    lines += html_text(text.substr(start, end - start)) + "\n";
  }
  const bool has_sizes = !plan.is_default() && plan.config.sections.back().size;
  return element("h2", "Config") +
         (has_sizes ? element("p", plan.exact ? "An integer program chose the sizes."
                                              : "A greedy knapsack chose the sizes, since the "
                                                "integer program was too large.")
                    : "") +
         "<pre>" + lines + "</pre>\n";
}

}  // namespace

std::string command_line(const std::vector<std::string>& words) {
  return fmt::format("{}", fmt::join(words, " "));
}

std::vector<std::string> describe_rows(const Profile& profile) {
  std::vector<std::string> findings;
  for (const Object& object : profile.objects) {
    if (!object.rows || object.short_line() == Bytes{}) continue;
    findings.push_back(fmt::format(
        "{}: {:.0f}% of its fetches are for rows of {}, which use {:.0f}% of each page; "
        "try line = \"{}\"",
        object.label(), object.rows->of_fetches * 100, format_size(object.rows->size),
        object.rows->of_page * 100, object.short_line().count));
  }
  return findings;
}

std::string describe_times(const Round& round) {
  if (std::isinf(round.seconds.back())) return "it failed, or took over twice as long";
  return fmt::format("{:.2f} s against {:.2f} s, in {} turn{}", median(round.seconds),
                     median(round.rival_seconds), round.seconds.size(),
                     round.seconds.size() == 1 ? "" : "s");
}

std::string describe_outcome(const Verdict& verdict) {
  if (verdict.plan.is_default()) {
    return fmt::format("Nothing was faster than the default, at {:.2f} s, so the config keeps it.",
                       verdict.before);
  }
  return fmt::format("Tuned, it takes {:.2f} s, against {:.2f} s by default: {:.2f} times as fast.",
                     verdict.after, verdict.before, verdict.before / verdict.after);
}

std::string html_report(const Profile& profile, const Verdict* verdict,
                        const std::vector<std::string>& build_notes) {
  const Plan plan = verdict != nullptr ? verdict->plan : default_plan(profile);
  const std::string title = verdict != nullptr ? "far tune" : "far profile";
  const std::size_t drawn = std::min(profile.objects.size(), kObjectsDrawn);
  std::string page =
      std::string(kHead) + element("title", title) + element("h1", title) +
      fmt::format("<p><code id=\"command\">{}</code>, with {} local.</p>\n",
                  html_text(command_line(profile.command)), format_pages(amount(profile.budget)));
  for (const std::string& note : build_notes) page += element("p", html_text(note));
  if (verdict != nullptr) page += trials_part(*verdict);
  page += objects_part(profile, plan) + rows_part(profile) + functions_part(profile) +
          curves_part(profile, drawn) + element("h2", "Timeline") +
          element("p",
                  "The profiled run. An object is grey while it is alive, and blue while in use.") +
          wide(timeline_chart(profile, drawn, plan));
  if (!plan.phases.empty()) page += phases_table(plan.config);
  if (verdict != nullptr) page += config_part(profile, plan);
  return page + "</html>\n";
}

}  // namespace far::cli
