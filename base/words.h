#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

/// Reading text without allocating, such as the lines of files under /proc.
namespace far {

/// Takes the next word, which spaces or tabs end, off the front of `text`.
inline std::string_view take_word(std::string_view& text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t")));
  const std::string_view word(text.data(), std::min(text.size(), text.find_first_of(" \t")));
  text.remove_prefix(word.size());
  return word;
}

/// The number that `text` starts with, or zero.
inline std::uint64_t leading_number(std::string_view text, int base = 10) {
  std::uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number, base);
  return number;
}

/// Nothing unless all of `text` is one number.
template <typename Number, typename... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  if (error != std::errc{} || end != text.end()) return {};
  return number;
}

}  // namespace far
