#include "policies/tuning/config_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "base/text.h"

namespace far::tuning {
namespace {

using Texts = std::vector<std::string>;

constexpr std::size_t kObjectsExplained = 4;

/// With the largest unit that loses nothing.
std::string exact_size(Bytes size) {
  for (const auto& [unit, letter] : {std::pair{gib(1), 'G'}, {mib(1), 'M'}, {kib(1), 'K'}}) {
    if (size >= unit && size.count % unit.count == 0) {
      return fmt::format("\"{}{}\"", size.count / unit.count, letter);
    }
  }
  return fmt::format("\"{}\"", size.count);
}

/// Rounds down, so that the sum still fits.
std::string share(Pages size, Pages budget) {
  const double hundredths = std::floor(amount(size) * 10'000 / amount(budget));
  return hundredths < 10 ? exact_size(to_bytes(size)) : fmt::format("\"{:g}%\"", hundredths / 100);
}

std::string list(std::string_view key, const Texts& items) {
  return items.empty() ? "" : fmt::format("{} = [\"{}\"]\n", key, fmt::join(items, "\", \""));
}

std::string table(std::string_view key, const Texts& items) {
  return items.empty() ? "" : fmt::format("{} = {{ {} }}\n", key, fmt::join(items, ", "));
}

/// Where neither `line` nor `ways` is set, fard may choose them for a program from far-cc.
std::string cache_text(const SectionConfig& section) {
  const std::uint32_t ways = section.short_lines ? section.short_lines->ways : section.ways;
  std::string text;
  if (section.line_size() != Bytes{kPageSize}) {
    text += fmt::format("line = {}\n", exact_size(section.line_size()));
  }
  if (ways != 0) text += fmt::format("ways = {}\n", ways);
  return text +
         fmt::format("replace = \"{}\"\nprefetch = \"{}\"\n", section.replace, section.prefetch);
}

std::string section_text(const Profile& profile, const Group& group, const SectionConfig& section) {
  std::string text = "\n";
  for (std::size_t at = 0; at < std::min(group.objects.size(), kObjectsExplained); ++at) {
    const Object& object = profile.objects[group.objects[at]];
    text += comment(fmt::format("{}, {}, stalled {:.2f} s: {}", format_pages(object.size),
                                name_of(group.pattern), object.stall, object.label()));
  }
  if (group.objects.size() > kObjectsExplained) {
    text += comment(fmt::format("and {} more", group.objects.size() - kObjectsExplained));
  }
  text += fmt::format("[[section]]\nname = \"{}\"\n", section.name);
  if (section.match) {
    text += fmt::format("match = {{ min_size = {}, context = [\"{:016x}\"] }}\n",
                        exact_size(section.match->min_size),
                        fmt::join(section.match->contexts, "\", \""));
  }
  if (section.size) {
    text += fmt::format("size = {}  # {}\n", share(*section.size, profile.budget),
                        format_pages(amount(*section.size)));
  }
  return text + cache_text(section);
}

std::string phase_text(const Profile& profile, const Plan& plan, std::size_t number) {
  const JobConfig& config = plan.config;
  const PhaseConfig& phase = config.phases[number];
  Texts used, kept, on_alloc, on_free, fetch, next;
  for (std::size_t section = 1; section < config.sections.size(); ++section) {
    const std::string& name = config.sections[section].name;
    const std::string size = name + " = " + share(*phase.sizes[section], profile.budget);
    if ((phase.used & only_section(section)) != 0) {
      used.push_back(size);
    } else if (*phase.sizes[section] > kSmallestShare) {
      kept.push_back(size);
    }
    if ((phase.on_alloc & only_section(section)) != 0) on_alloc.push_back(name);
    if ((phase.on_free & only_section(section)) != 0) on_free.push_back(name);
  }
  for (const std::size_t section : phase.fetch) fetch.push_back(config.sections[section].name);
  for (const std::size_t follower : phase.next) next.push_back(config.phases[follower].name);

  double seconds = 0;
  for (const std::size_t stretch : plan.phases[number].stretches) {
    seconds += profile.stretches[stretch].end - profile.stretches[stretch].start;
  }
  return "\n" +
         comment(fmt::format("{:.2f} s of the profiled run, first at {:.2f} s", seconds,
                             profile.stretches[plan.phases[number].stretches.front()].start)) +
         fmt::format("[[phase]]\nname = \"{}\"\n", phase.name) + table("use", used) +
         table("keep", kept) + list("fetch", fetch) + list("next", next) +
         list("on_alloc", on_alloc) + list("on_free", on_free);
}

}  // namespace

std::string comment(std::string_view text) {
  constexpr std::size_t kLongest = 200;
  std::string line = "# ";
  // TOML refuses a file that is not UTF-8, and a command's words can be any bytes.
  for (const char letter : printable(text.substr(0, kLongest))) {
    line += static_cast<unsigned char>(letter) < 128 ? letter : '?';
  }
  return line + (text.size() > kLongest ? "...\n" : "\n");
}

std::string config_text(const Profile& profile, const Plan& plan) {
  std::string text = fmt::format("local = {}\n", exact_size(to_bytes(profile.budget)));
  if (const SectionConfig& rest = plan.config.sections.front(); rest.short_lines) {
    text += "\n[[section]]\nname = \"default\"\n" + cache_text(rest);
  }
  for (std::size_t section = 1; section < plan.config.sections.size(); ++section) {
    text += section_text(profile, plan.groups[section], plan.config.sections[section]);
  }
  if (!plan.phases.empty()) {
    text += "\n# The sizes above hold until a phase is recognised. Each phase has its own.\n";
  }
  for (std::size_t phase = 0; phase < plan.phases.size(); ++phase) {
    text += phase_text(profile, plan, phase);
  }
  return text;
}

}  // namespace far::tuning
