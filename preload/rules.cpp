#include "preload/rules.h"

#include <optional>

#include "preload/sites/sites.h"

namespace far::shim::rules {
namespace {

constinit std::atomic<bool> claimed = false;
constinit std::array<Rule, kMostSections> rules{};
constinit std::array<std::string_view, kMostSections> site_names{};
constinit std::size_t rule_count = 0;

}  // namespace

void set(const Welcome& welcome) {
  if (welcome.rule_count == 0 || claimed.exchange(true)) return;
  rule_count = std::min<std::size_t>(welcome.rule_count, rules.size());
  for (std::size_t index = 0; index < rule_count; ++index) {
    rules[index] = welcome.rules[index];
    site_names[index] = rules[index].site.view();
  }
  sites::configure(std::span(site_names).first(rule_count));
  detail::any.store(true, std::memory_order_release);
}

std::uint32_t section_for(std::size_t size) {
  if (!exist()) return 0;
  // Walking the stack is slow, so it is done once, and only if the size leaves a site to check.
  std::optional<std::uint32_t> callers;
  for (std::size_t index = 0; index < rule_count; ++index) {
    const Rule& rule = rules[index];
    if (size < rule.min_size.count || size > rule.max_size.count) continue;
    if (site_names[index].empty()) return rule.section;
    if (!callers) callers = sites::match_callers();
    if ((*callers >> index & 1U) != 0) return rule.section;
  }
  return 0;
}

}  // namespace far::shim::rules
