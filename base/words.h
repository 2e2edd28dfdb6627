#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string_view>

/// For the lines of files under /proc.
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

}  // namespace far
