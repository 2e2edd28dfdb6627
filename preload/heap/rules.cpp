#include "preload/heap/rules.h"

#include <optional>

#include "preload/heap/profiling.h"
#include "preload/sites/contexts.h"
#include "preload/sites/sites.h"

namespace far::shim::rules {
namespace {

constinit std::atomic<bool> claimed = false;
constinit std::array<Rule, kMostSections> rules{};
constinit std::array<std::string_view, kMostSections> site_names{};
constinit std::size_t rule_count = 0;
constinit std::array<ContextRule, kMostContexts> contexts{};
constinit std::size_t context_count = 0;
/// Bit N is set if rule N asks for a calling context.
constinit std::uint32_t by_context = 0;

constinit std::atomic<bool> names_claimed = false;
constinit decltype(Welcome::section_names) section_names{};
constinit std::atomic<std::uint32_t> name_count = 0;

bool has_bit(std::uint32_t bits, std::size_t index) { return (bits >> index & 1U) != 0; }

std::uint32_t rules_of_context() {
  const std::uint64_t context = sites::calling_context();
  std::uint32_t matched = 0;
  for (const ContextRule& entry : std::span(contexts).first(context_count)) {
    if (entry.context == context) matched |= 1U << entry.rule % kMostSections;
  }
  return matched;
}

std::uint32_t first_match(std::size_t size, std::uint32_t ignored) {
  // Walking the stack is slow, so it is done once, and only if the size leaves something to check.
  std::optional<std::uint32_t> of_sites;
  std::optional<std::uint32_t> of_context;
  for (std::size_t index = 0; index < rule_count; ++index) {
    const Rule& rule = rules[index];
    if (size < rule.min_size.count || size > rule.max_size.count || has_bit(ignored, index)) {
      continue;
    }
    if (has_bit(by_context, index)) {
      if (!of_context) of_context = rules_of_context();
      if (!has_bit(*of_context, index)) continue;
    }
    if (site_names[index].empty()) return rule.section;
    if (!of_sites) of_sites = sites::match_callers();
    if (has_bit(*of_sites, index)) return rule.section;
  }
  return 0;
}

}  // namespace

void set(const Welcome& welcome) {
  if (welcome.offloads != 0) offloads = 1;
  if (welcome.section_count > 1 && !names_claimed.exchange(true)) {
    section_names = welcome.section_names;
    name_count = std::min<std::size_t>(welcome.section_count, section_names.size());
  }
  if (welcome.rule_count == 0 || claimed.exchange(true)) return;
  rule_count = std::min<std::size_t>(welcome.rule_count, rules.size());
  for (std::size_t index = 0; index < rule_count; ++index) {
    rules[index] = welcome.rules[index];
    site_names[index] = rules[index].site.view();
  }
  contexts = welcome.contexts;
  context_count = std::min<std::size_t>(welcome.context_count, contexts.size());
  for (const ContextRule& entry : std::span(contexts).first(context_count)) {
    by_context |= 1U << entry.rule % kMostSections;
  }
  sites::configure(std::span(site_names).first(rule_count));
  detail::any.store(true, std::memory_order_release);
}

void start_profiling() {
  profiling::start();
  if (profiling::is_on()) detail::any.store(true, std::memory_order_release);
}

std::uint32_t section_for(std::size_t size) {
  if (!exist()) return 0;
  return profiling::is_on() ? profiling::section_for(size) : first_match(size, 0);
}

bool may_stay(std::uint32_t section, std::size_t size) {
  if (profiling::is_on()) return true;
  for (std::size_t index = 0; index < rule_count; ++index) {
    if (rules[index].section == section && has_bit(by_context, index)) return true;
  }
  return first_match(size, section == 0 ? 0 : by_context) == section;
}

std::uint32_t section_count() { return std::max(name_count.load(), 1U); }

std::uint32_t section_named(std::string_view name) {
  for (std::uint32_t index = 1; index < section_count(); ++index) {
    if (section_names[index].view() == name) return index;
  }
  return 0;
}

}  // namespace far::shim::rules
