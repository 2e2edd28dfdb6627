#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace far {

/// One value of a TOML file. It keeps the parser's slow header out of the code that gives meaning.
struct Setting {
  enum class Kind : std::uint8_t { text, integer, table, list, other };

  std::string key;
  std::uint32_t line = 0;
  Kind kind = Kind::other;
  /// A string's content; any other single value as TOML spells it.
  std::string text;
  /// In the file's order.
  std::vector<Setting> children;
};

/// Returns the root table. The text may be hostile. Throws Error.
Setting read_config_document(std::string_view text, std::string_view file_name);

/// Users' text, cut to a length that suits an error message and with control characters escaped.
std::string excerpt(std::string_view text);

}  // namespace far
