#include "policies/job_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "policies/config_values.h"
#include "policies/line_cache.h"
#include "policies/phase_config.h"
#include "policies/prefetcher.h"

namespace far {
namespace {

using namespace config;
using Kind = Setting::Kind;

constexpr std::string_view kDefault = "default";
Pages read_budget(const ValueReader& reader, const Setting& root, BudgetSources sources) {
  Bytes budget = std::max(sources.fallback, kSmallestBudget);
  const std::string too_small = fmt::format(
      "is too small; give at least {}, with a unit as in \"256M\"", format_size(kSmallestBudget));
  if (const Setting* local = find(root, "local")) {
    budget = reader.size(*local);
    if (budget < kSmallestBudget) reader.reject(*local, too_small);
  }
  if (sources.given && *sources.given < kSmallestBudget) {
    throw Error("a local budget of {} {}", format_size(*sources.given), too_small);
  }
  return whole_pages(sources.given.value_or(budget));
}

std::uint64_t read_context(const ValueReader& reader, const Setting& value) {
  constexpr std::size_t kDigits = 16;
  const auto context = parse_number<std::uint64_t>(value.text, 16);
  if (value.kind != Kind::text || value.text.size() != kDigits || !context) {
    reader.fail(value,
                fmt::format("\"{}\" is not a calling context; copy its {} hexadecimal digits, "
                            "in quotes, from what far profile prints",
                            excerpt(value.text), kDigits));
  }
  return *context;
}

SectionMatch read_match(const ValueReader& reader, const Setting& table) {
  if (table.kind != Kind::table) {
    reader.reject(table, R"(must be a table, as in match = { min_size = "64M", site = "load" })");
  }
  reader.check_keys(table, kMatchKeys);
  SectionMatch match;
  if (const Setting* site = find(table, "site")) match.site = reader.name(*site);
  for (const Setting& context : items_of(table, "context")) {
    match.contexts.push_back(read_context(reader, context));
  }
  if (const Setting* list = find(table, "context"); list != nullptr && match.contexts.empty()) {
    reader.reject(*list, "is empty, so nothing would match; remove it");
  }
  if (const Setting* least = find(table, "min_size")) match.min_size = reader.size(*least);
  if (const Setting* most = find(table, "max_size")) {
    match.max_size = reader.size(*most);
    if (match.max_size < match.min_size) {
      reader.reject(*most, fmt::format("is below min_size, {}, so nothing would match; swap them",
                                       format_size(match.min_size)));
    }
  }
  return match;
}

Bytes read_line(const ValueReader& reader, const Setting& value) {
  const Bytes size = reader.size(value);
  const std::uint64_t bounded = std::clamp(size, kShortestLine, Bytes{kChunkSize}).count;
  const Bytes closest{std::bit_floor(bounded + bounded / 3)};
  if (size != closest) {
    reader.reject(value, fmt::format("is not a power of two from 64 to 2M; did you mean \"{}\"?",
                                     format_size(closest)));
  }
  return size;
}

std::uint32_t read_ways(const ValueReader& reader, const Setting& value) {
  if (same_word(value.text, "full")) return 0;
  const std::uint32_t ways = parse_number<std::uint32_t>(value.text).value_or(0);
  if (ways == 0)
    reader.reject(value, "must be 1 (direct-mapped), a larger whole number or \"full\"");
  return ways;
}

void read_geometry(const ValueReader& reader, const Setting& table, SectionConfig& section) {
  const Setting* line = find(table, "line");
  const Setting* ways = find(table, "ways");
  const Bytes size = line != nullptr ? read_line(reader, *line) : Bytes{kPageSize};
  const std::uint32_t count = ways != nullptr ? read_ways(reader, *ways) : 0;
  section.line = to_pages(size);
  section.has_set_lines = line != nullptr || ways != nullptr;
  if (size >= Bytes{kPageSize}) {
    section.ways = count;
  } else if (count <= ShortLines::kMostWays) {
    section.short_lines = {size, count};
  } else {
    reader.reject(*ways, fmt::format(R"(is too many for lines under 4K; give up to {}, or "full")",
                                     ShortLines::kMostWays));
  }
}

/// A section, with the table that it came from.
struct Draft {
  SectionConfig section;
  const Setting* table = nullptr;
};

Draft read_section(std::string_view file, const Setting& table, Pages budget) {
  if (table.kind != Kind::table)
    ValueReader(file).fail(table, "start each section with [[section]]");
  const Setting* name = find(table, "name");
  SectionConfig section{.name = name != nullptr ? ValueReader(file).name(*name) : ""};
  if (same_word(section.name, kDefault)) section.name = kDefault;
  const ValueReader reader(file, "section", section.name);
  reader.check_keys(table, kSectionKeys);
  if (name == nullptr) reader.fail(table, "this section has no name; add name = \"...\"");

  if (const Setting* match = find(table, "match")) {
    if (section.name == kDefault) {
      reader.fail(*match, "it takes whatever no other section matches; remove match, or rename it");
    }
    section.match = read_match(reader, *match);
  }
  read_geometry(reader, table, section);
  if (const Setting* size = find(table, "size")) {
    section.size = reader.section_size(*size, section.line, budget);
  }
  if (const Setting* replace = find(table, "replace")) {
    section.replace = reader.choice(*replace, replacement_names());
  }
  if (const Setting* prefetch = find(table, "prefetch")) {
    section.prefetch = reader.choice(*prefetch, prefetcher_names());
  }
  if (const Setting* offload = find(table, "offload")) {
    section.offload = reader.truth(*offload);
    if (section.offload && section.short_lines)
      reader.reject(*offload, "needs a line of 4K or more; remove one of the two");
  }
  return {std::move(section), &table};
}

std::vector<Draft> read_sections(std::string_view file, const Setting& root, Pages budget) {
  std::vector<Draft> drafts{{.section = {.name = std::string(kDefault)}}};
  std::size_t contexts = 0;
  for (const Setting& table : items_of(root, "section")) {
    Draft draft = read_section(file, table, budget);
    const ValueReader reader(file, "section", draft.section.name);
    if (draft.section.match) contexts += draft.section.match->contexts.size();
    if (contexts > config_limits::kMostContexts) {
      reader.fail(table, fmt::format("a job has at most {} calling contexts; match by site instead",
                                     config_limits::kMostContexts));
    }
    for (const Draft& earlier : drafts) {
      if (earlier.table != nullptr && same_word(earlier.section.name, draft.section.name)) {
        reader.fail(*find(table, "name"),
                    fmt::format("the section at line {} has this name too; rename one",
                                earlier.table->line));
      }
    }
    if (draft.section.name == kDefault) {
      drafts.front() = std::move(draft);
    } else if (drafts.size() < config_limits::kMostSections) {
      drafts.push_back(std::move(draft));
    } else {
      reader.fail(table,
                  fmt::format("a job has at most {} sections, \"default\" included; merge some",
                              config_limits::kMostSections));
    }
  }
  return drafts;
}

void check_unsized_fit(std::string_view file, std::span<const Draft> drafts, Pages budget) {
  Pages needed;
  for (const auto& [section, table] : drafts) {
    if (!section.size) needed += least_share(section);
    if (needed <= budget) continue;
    const Setting* line = find(*table, "line");
    ValueReader(file, "section", section.name)
        .fail(line != nullptr ? *line : *table,
              fmt::format("with line = {} it needs {}, which the budget of {} cannot spare; "
                          "raise the budget, or use smaller lines or fewer sections",
                          show(section.line), show(least_share(section)), show(budget)));
  }
}

void check_sizes_fit(std::string_view file, std::span<const Draft> drafts, Pages budget) {
  Pages reserved;
  std::string unsized;
  for (const auto& [section, table] : drafts) {
    if (section.size) continue;
    reserved += least_share(section);
    if (unsized.empty()) unsized = excerpt(section.name);
  }
  Pages total;
  for (const auto& [section, table] : drafts) {
    total += section.size.value_or(Pages{});
    if (!section.size || total + reserved <= budget) continue;
    const std::string problem =
        total > budget
            ? fmt::format("brings the sizes to {}, over the budget of {}", show(total),
                          show(budget))
            : fmt::format(
                  "leaves {} of the budget of {}, but the sections without a size, such as "
                  "\"{}\", need {}",
                  show(budget - total), show(budget), unsized, show(reserved));
    ValueReader(file, "section", section.name)
        .reject(*find(*table, "size"), problem + "; lower a size or raise the budget");
  }
}

}  // namespace

ConfigFile::ConfigFile(std::string_view text, std::string_view name)
    : name_(printable(name)), root_(read_config_document(text, name_)) {}

JobConfig ConfigFile::for_budget(BudgetSources budget) const {
  const ValueReader top(name_);
  top.check_keys(root_, kTopKeys);
  JobConfig config{.local = read_budget(top, root_, budget)};
  std::vector<Draft> drafts = read_sections(name_, root_, config.local);
  check_unsized_fit(name_, drafts, config.local);
  check_sizes_fit(name_, drafts, config.local);
  for (Draft& draft : drafts) config.sections.push_back(std::move(draft.section));
  config.phases = read_phases(name_, root_, config);
  return config;
}

bool ConfigFile::sets_budget() const { return find(root_, "local") != nullptr; }

Bytes ConfigFile::least_budget(Bytes least, Bytes enough) const {
  const auto fits = [&](Pages budget) {
    try {
      for_budget({.given = to_bytes(budget)});
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  Pages low = to_pages(least);
  if (fits(low)) return least;
  Pages high = to_pages(enough);
  while (low + Pages{1} < high) {
    const Pages middle = (low + high) / 2;
    (fits(middle) ? high : low) = middle;
  }
  return to_bytes(high);
}

}  // namespace far
