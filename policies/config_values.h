#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "base/units.h"
#include "base/words.h"
#include "policies/config_document.h"

/// The words of a job's config, and how its single values are read.
namespace far::config {

using Words = std::span<const std::string_view>;

inline constexpr auto kTopKeys = std::to_array<std::string_view>({"local", "section", "phase"});
inline constexpr auto kSectionKeys = std::to_array<std::string_view>(
    {"name", "match", "size", "line", "ways", "replace", "prefetch", "offload"});
inline constexpr auto kMatchKeys =
    std::to_array<std::string_view>({"min_size", "max_size", "site", "context"});
inline constexpr auto kPhaseKeys = std::to_array<std::string_view>(
    {"name", "use", "keep", "fetch", "next", "on_alloc", "on_free"});

/// Ignores letter case, as do the others.
bool same_word(std::string_view one, std::string_view other);
const Setting* find(const Setting& table, std::string_view key);
/// The items of a list, a single value as a list of one, or nothing where the key is absent.
std::span<const Setting> items_of(const Setting& table, std::string_view key);

inline Pages whole_pages(Bytes size) { return Pages{size.count / kPageSize}; }
std::string show(Pages pages);

/// Reads single values, and says in errors which file and table they are in. All throw Error.
class ValueReader {
 public:
  explicit ValueReader(std::string_view file, std::string_view kind = {},
                       std::string_view name = {});

  [[noreturn]] void fail(const Setting& at, std::string_view problem) const;
  [[noreturn]] void reject(const Setting& value, std::string_view problem) const;
  void check_keys(const Setting& table, Words valid) const;

  Bytes size(const Setting& value) const;
  /// A size or a share of `budget`, with room for enough lines.
  Pages section_size(const Setting& value, Pages line, Pages budget) const;
  bool truth(const Setting& value) const;
  std::string name(const Setting& value) const;
  std::string choice(const Setting& value, Words valid) const;
  /// The position of `word`, which `at` gives as the name of a `kind`.
  std::size_t position(const Setting& at, std::string_view kind, std::string_view word,
                       Words names) const;

 private:
  Pages share(const Setting& value, Pages budget) const;

  std::string_view file_;
  std::string table_;
};

}  // namespace far::config
