#include "policies/job_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"
#include "policies/config_document.h"
#include "policies/line_cache.h"
#include "policies/prefetcher.h"

namespace far {
namespace {

using Words = std::span<const std::string_view>;
using Kind = Setting::Kind;

constexpr std::string_view kDefault = "default";
constexpr auto kTopKeys = std::to_array<std::string_view>({"local", "section"});
constexpr auto kSectionKeys = std::to_array<std::string_view>(
    {"name", "match", "size", "line", "ways", "replace", "prefetch"});
constexpr auto kMatchKeys = std::to_array<std::string_view>({"min_size", "max_size", "site"});
constexpr Pages kSmallestShare = to_pages(kib(64));

bool same_word(std::string_view one, std::string_view other) {
  const auto fold = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(one, other, {}, fold, fold);
}

bool is_among(std::string_view word, Words words) {
  return std::ranges::any_of(words, [&](auto known) { return same_word(word, known); });
}

const Setting* find(const Setting& table, std::string_view key) {
  for (const Setting& child : table.children) {
    if (same_word(child.key, key)) return &child;
  }
  return nullptr;
}

template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) return {};
  return number;
}

std::string show(Pages pages) { return format_size(to_bytes(pages)); }

std::string show(const Setting& setting) {
  const std::string key = excerpt(setting.key);
  if (setting.kind == Kind::table) return key + " = {...}";
  if (setting.kind == Kind::list) return key + " = [...]";
  if (setting.kind == Kind::text) return fmt::format("{} = \"{}\"", key, excerpt(setting.text));
  return fmt::format("{} = {}", key, excerpt(setting.text));
}

std::string suggestion(std::string_view word, Words valid) {
  return fmt::format("did you mean \"{}\"? (valid: {})", nearest(word, valid),
                     fmt::join(valid, ", "));
}

/// Reads single values, and says in errors which file and section they are in.
class Place {
 public:
  explicit Place(std::string_view file, std::string_view section = {})
      : file_(file),
        section_(section.empty() ? "" : fmt::format("section \"{}\": ", excerpt(section))) {}

  [[noreturn]] void fail(const Setting& at, std::string_view problem) const {
    throw Error("{}:{}: {}{}", file_, std::max(at.line, 1U), section_, problem);
  }

  [[noreturn]] void reject(const Setting& value, std::string_view problem) const {
    fail(value, fmt::format("{} {}", show(value), problem));
  }

  void check_keys(const Setting& table, Words valid) const {
    for (const Setting& child : table.children) {
      if (!is_among(child.key, valid)) {
        fail(child,
             fmt::format("unknown key \"{}\"; {}", excerpt(child.key), cure(child.key, valid)));
      }
      if (const Setting* first = find(table, child.key); first != &child) {
        fail(child, fmt::format("\"{}\" repeats \"{}\" of line {}; keep one spelling", child.key,
                                first->key, first->line));
      }
    }
  }

  Bytes size(const Setting& value) const {
    const auto size = value.kind == Kind::other ? std::nullopt : parse_size(value.text);
    if (!size) reject(value, R"(is not a size; write it like "512K", "64M" or "1.5G")");
    return *size;
  }

  std::string name(const Setting& value) const {
    if (value.kind != Kind::text || value.text.empty()) reject(value, "must be a name in quotes");
    if (value.text.size() > config_limits::kLongestName) {
      reject(value, fmt::format("is over {} bytes long; shorten it", config_limits::kLongestName));
    }
    if (printable(value.text) != value.text) reject(value, "has a control character; remove it");
    return value.text;
  }

  std::string choice(const Setting& value, Words valid) const {
    if (!is_among(value.text, valid)) reject(value, "is unknown; " + suggestion(value.text, valid));
    return std::string(nearest(value.text, valid));
  }

 private:
  static std::string cure(std::string_view key, Words valid) {
    if (is_among(key, kTopKeys)) return "it belongs at the top, before the first [[section]]";
    if (is_among(key, kSectionKeys)) return "it belongs directly under a [[section]] line";
    if (is_among(key, kMatchKeys)) {
      return fmt::format("it belongs in a section's match = {{ {} = ... }}", key);
    }
    return suggestion(key, valid);
  }

  std::string_view file_;
  std::string section_;
};

Pages whole_pages(Bytes size) { return Pages{size.count / kPageSize}; }

Pages read_budget(const Place& place, const Setting& root, BudgetSources sources) {
  Bytes budget = std::max(sources.fallback, kSmallestBudget);
  const std::string too_small = fmt::format(
      "is too small; give at least {}, with a unit as in \"256M\"", format_size(kSmallestBudget));
  if (const Setting* local = find(root, "local")) {
    budget = place.size(*local);
    if (budget < kSmallestBudget) place.reject(*local, too_small);
  }
  if (sources.given && *sources.given < kSmallestBudget) {
    throw Error("a local budget of {} {}", format_size(*sources.given), too_small);
  }
  return whole_pages(sources.given.value_or(budget));
}

SectionMatch read_match(const Place& place, const Setting& table) {
  if (table.kind != Kind::table) {
    place.reject(table, R"(must be a table, as in match = { min_size = "64M", site = "load" })");
  }
  place.check_keys(table, kMatchKeys);
  SectionMatch match;
  if (const Setting* site = find(table, "site")) match.site = place.name(*site);
  if (const Setting* least = find(table, "min_size")) match.min_size = place.size(*least);
  if (const Setting* most = find(table, "max_size")) {
    match.max_size = place.size(*most);
    if (match.max_size < match.min_size) {
      place.reject(*most, fmt::format("is below min_size, {}, so nothing would match; swap them",
                                      format_size(match.min_size)));
    }
  }
  return match;
}

Pages read_line(const Place& place, const Setting& value) {
  const Bytes size = place.size(value);
  const std::uint64_t bounded = std::clamp<std::uint64_t>(size.count, kPageSize, kChunkSize);
  const Bytes closest{std::bit_floor(bounded + bounded / 3)};
  if (size != closest) {
    place.reject(value, fmt::format("is not a power of two from 4K to 2M; did you mean \"{}\"?",
                                    format_size(closest)));
  }
  return to_pages(size);
}

std::uint32_t read_ways(const Place& place, const Setting& value) {
  if (same_word(value.text, "full")) return 0;
  const std::uint32_t ways = parse_number<std::uint32_t>(value.text).value_or(0);
  if (ways == 0)
    place.reject(value, "must be 1 (direct-mapped), a larger whole number or \"full\"");
  return ways;
}

Pages read_share(const Place& place, const Setting& value, Pages budget) {
  const std::string_view text = value.text;
  if (!text.ends_with('%')) return whole_pages(place.size(value));
  const double percent =
      parse_number<double>(text.substr(0, text.find_last_not_of(' ', text.size() - 2) + 1))
          .value_or(0);
  if (!(percent > 0 && percent <= 100)) {
    place.reject(value, "is not a share above 0% and up to 100%; write it like \"25%\"");
  }
  return Pages{static_cast<std::uint64_t>(static_cast<double>(budget.count) * percent / 100)};
}

Pages read_size(const Place& place, const Setting& value, Pages line, Pages budget) {
  const Pages size = read_share(place, value, budget);
  if (size < line * kFewestSectionLines) {
    place.reject(value,
                 fmt::format("holds fewer than {} lines of {}; give it at least {}",
                             kFewestSectionLines, show(line), show(line * kFewestSectionLines)));
  }
  return size;
}

/// A section, with the table that it came from.
struct Draft {
  SectionConfig section;
  const Setting* table = nullptr;
};

Draft read_section(std::string_view file, const Setting& table, Pages budget) {
  if (table.kind != Kind::table) Place(file).fail(table, "start each section with [[section]]");
  const Setting* name = find(table, "name");
  SectionConfig section{.name = name != nullptr ? Place(file).name(*name) : ""};
  if (same_word(section.name, kDefault)) section.name = kDefault;
  const Place place(file, section.name);
  place.check_keys(table, kSectionKeys);
  if (name == nullptr) place.fail(table, "this section has no name; add name = \"...\"");

  if (const Setting* match = find(table, "match")) {
    if (section.name == kDefault) {
      place.fail(*match, "it takes whatever no other section matches; remove match, or rename it");
    }
    section.match = read_match(place, *match);
  }
  if (const Setting* line = find(table, "line")) section.line = read_line(place, *line);
  if (const Setting* ways = find(table, "ways")) section.ways = read_ways(place, *ways);
  if (const Setting* size = find(table, "size")) {
    section.size = read_size(place, *size, section.line, budget);
  }
  if (const Setting* replace = find(table, "replace")) {
    section.replace = place.choice(*replace, replacement_names());
  }
  if (const Setting* prefetch = find(table, "prefetch")) {
    section.prefetch = place.choice(*prefetch, prefetcher_names());
  }
  return {std::move(section), &table};
}

std::span<const Setting> section_tables(const Setting& root) {
  const Setting* sections = find(root, "section");
  if (sections == nullptr) return {};
  if (sections->kind == Kind::list) return sections->children;
  return {sections, 1};
}

std::vector<Draft> read_sections(std::string_view file, const Setting& root, Pages budget) {
  std::vector<Draft> drafts{{.section = {.name = std::string(kDefault)}}};
  for (const Setting& table : section_tables(root)) {
    Draft draft = read_section(file, table, budget);
    const Place place(file, draft.section.name);
    for (const Draft& earlier : drafts) {
      if (earlier.table != nullptr && same_word(earlier.section.name, draft.section.name)) {
        place.fail(*find(table, "name"),
                   fmt::format("the section at line {} has this name too; rename one",
                               earlier.table->line));
      }
    }
    if (draft.section.name == kDefault) {
      drafts.front() = std::move(draft);
    } else if (drafts.size() < config_limits::kMostSections) {
      drafts.push_back(std::move(draft));
    } else {
      place.fail(table,
                 fmt::format("a job has at most {} sections, \"default\" included; merge some",
                             config_limits::kMostSections));
    }
  }
  return drafts;
}

Pages least_share(const SectionConfig& section) {
  return std::max(section.line * kFewestSectionLines, kSmallestShare);
}

void check_unsized_fit(std::string_view file, std::span<const Draft> drafts, Pages budget) {
  Pages needed;
  for (const auto& [section, table] : drafts) {
    if (!section.size) needed += least_share(section);
    if (needed <= budget) continue;
    const Setting* line = find(*table, "line");
    Place(file, section.name)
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
    Place(file, section.name)
        .reject(*find(*table, "size"), problem + "; lower a size or raise the budget");
  }
}

}  // namespace

JobConfig parse_job_config(std::string_view text, std::string_view file_name,
                           BudgetSources budget) {
  const std::string file = printable(file_name);
  const Setting root = read_config_document(text, file);
  const Place top(file);
  top.check_keys(root, kTopKeys);

  JobConfig config{.local = read_budget(top, root, budget)};
  std::vector<Draft> drafts = read_sections(file, root, config.local);
  check_unsized_fit(file, drafts, config.local);
  check_sizes_fit(file, drafts, config.local);
  for (Draft& draft : drafts) config.sections.push_back(std::move(draft.section));
  return config;
}

bool sets_budget(std::string_view text) {
  try {
    return find(read_config_document(text, ""), "local") != nullptr;
  } catch (const Error&) {
    return false;
  }
}

Bytes least_budget(std::string_view text, Bytes least, Bytes enough) {
  const auto fits = [&](Pages budget) {
    try {
      parse_job_config(text, "", {.given = to_bytes(budget)});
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
