#include "policies/phase_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "policies/config_values.h"

namespace far::config {
namespace {

using Names = std::vector<std::string_view>;

Names read_names(std::string_view file, std::span<const Setting> tables) {
  const ValueReader top(file);
  Names names;
  for (const Setting& table : tables) {
    if (table.kind != Setting::Kind::table) top.fail(table, "start each phase with [[phase]]");
    if (names.size() == config_limits::kMostPhases) {
      top.fail(table, fmt::format("a job has at most {} phases; merge some", names.size()));
    }
    top.check_keys(table, kPhaseKeys);
    const Setting* name = find(table, "name");
    if (name == nullptr) top.fail(table, "this phase has no name; add name = \"...\"");
    const std::string text = top.name(*name);
    if (std::ranges::any_of(names, [&](auto earlier) { return same_word(earlier, text); })) {
      top.reject(*name, "is also the name of an earlier phase; rename one");
    }
    names.emplace_back(name->text);
  }
  return names;
}

class PhaseReader {
 public:
  PhaseReader(std::string_view file, const Setting& table, const JobConfig& job)
      : table_(table), job_(job), reader_(file, "phase", find(table, "name")->text) {
    for (const SectionConfig& section : job.sections) sections_.emplace_back(section.name);
    phase_.name = find(table, "name")->text;
    phase_.sizes.resize(job.sections.size());
  }

  SectionSet read(const Names& phases) {
    phase_.used = read_sizes("use");
    kept_ = read_sizes("keep");
    phase_.fetch = positions("fetch", "section", sections_);
    phase_.next = positions("next", "phase", phases);
    phase_.on_alloc = section_set("on_alloc");
    phase_.on_free = section_set("on_free");
    for (const std::size_t section : phase_.fetch) {
      if (phase_.sizes[section]) continue;
      reader_.fail(
          *find(table_, "fetch"),
          fmt::format("\"{}\" has no room to be fetched into; give it a size in use or keep",
                      excerpt(sections_[section])));
    }
    return phase_.used;
  }

  /// `planned` holds the sections that any phase uses.
  PhaseConfig finish(SectionSet planned) {
    Pages total;
    for (std::size_t number = 0; number < job_.sections.size(); ++number) {
      const SectionConfig& section = job_.sections[number];
      std::optional<Pages>& size = phase_.sizes[number];
      const bool is_planned = (planned & only_section(number)) != 0;
      if (!is_planned && (kept_ & only_section(number)) != 0) {
        reader_.fail(*find(table_, "keep"),
                     fmt::format("no phase uses \"{}\"; move it to use", excerpt(section.name)));
      }
      if (!size) size = is_planned ? kSmallestShare : section.size;
      total += size.value_or(least_share(section));
    }
    if (total > job_.local) {
      reader_.fail(table_, fmt::format("with the sections that it does not name it needs {}, over "
                                       "the budget of {}; lower a size or raise the budget",
                                       show(total), show(job_.local)));
    }
    return std::move(phase_);
  }

 private:
  SectionSet read_sizes(std::string_view key) {
    const Setting* sizes = find(table_, key);
    if (sizes == nullptr) return 0;
    if (sizes->kind != Setting::Kind::table) {
      reader_.reject(*sizes,
                     fmt::format(R"(must be a table, as in {} = {{ edges = "25%" }})", key));
    }
    SectionSet named = 0;
    for (const Setting& size : sizes->children) {
      const std::size_t number = reader_.position(size, "section", size.key, sections_);
      const SectionConfig& section = job_.sections[number];
      if (!section.size) {
        reader_.reject(size, "is for a section that follows demand; give the section a size too");
      }
      if (section.ways != 0) {
        reader_.reject(size, "is for a section with ways, whose size cannot change; remove ways");
      }
      if (phase_.sizes[number]) reader_.reject(size, "is the section's second size; remove one");
      phase_.sizes[number] = reader_.section_size(size, section.line, job_.local);
      named |= only_section(number);
    }
    return named;
  }

  std::vector<std::size_t> positions(std::string_view key, std::string_view kind,
                                     const Names& names) const {
    std::vector<std::size_t> found;
    for (const Setting& item : items_of(table_, key)) {
      const std::size_t position = reader_.position(item, kind, item.text, names);
      if (std::ranges::count(found, position) == 0) found.push_back(position);
    }
    return found;
  }

  SectionSet section_set(std::string_view key) const {
    SectionSet set = 0;
    for (const std::size_t section : positions(key, "section", sections_)) {
      set |= only_section(section);
    }
    return set;
  }

  const Setting& table_;
  const JobConfig& job_;
  ValueReader reader_;
  Names sections_;
  PhaseConfig phase_;
  SectionSet kept_ = 0;
};

}  // namespace

std::vector<PhaseConfig> read_phases(std::string_view file, const Setting& root,
                                     const JobConfig& job) {
  const std::span<const Setting> tables = items_of(root, "phase");
  const Names names = read_names(file, tables);
  std::vector<PhaseReader> readers;
  SectionSet planned = 0;
  for (const Setting& table : tables) planned |= readers.emplace_back(file, table, job).read(names);
  std::vector<PhaseConfig> phases;
  for (PhaseReader& reader : readers) phases.push_back(reader.finish(planned));
  return phases;
}

}  // namespace far::config
