#include "base/text.h"
#include "base/error.h"

#include <fmt/core.h>

#include <array>
#include <numeric>
#include <utility>
#include <vector>

namespace far {
namespace {

/// Swapping two neighbours is one edit.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  for (std::size_t line = 0; line < from.size(); ++line) {
    const std::vector<std::size_t> two_above = std::exchange(above, row);
    ++row[0];
    for (std::size_t at = 0; at < to.size(); ++at) {
      const std::size_t replaced = above[at] + (from[line] == to[at] ? 0 : 1);
      row[at + 1] = std::min({replaced, above[at + 1] + 1, row[at] + 1});
      if (line > 0 && at > 0 && from[line] == to[at - 1] && from[line - 1] == to[at]) {
        row[at + 1] = std::min(row[at + 1], two_above[at - 1] + 1);
      }
    }
  }
  return row.back();
}

/// One edit in three letters, or a word cut short or drawn out. A flag's dashes do not count.
bool is_close(std::string_view one, std::string_view other) {
  constexpr std::size_t kShortestStem = 3;
  for (std::string_view* word : {&one, &other}) {
    word->remove_prefix(std::min(word->find_first_not_of('-'), word->size()));
  }
  if (one.size() > other.size()) std::swap(one, other);
  return edit_distance(one, other) <= other.size() / 3 ||
         (one.size() >= kShortestStem && (other.starts_with(one) || other.ends_with(one)));
}

}  // namespace

std::string format_size(Bytes size) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(size.count);
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  std::string number = fmt::format("{:.1f}", value);
  if (number.ends_with(".0")) number.resize(number.size() - 2);
  return number + ' ' + kUnits.at(unit);
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f) {
      shown += fmt::format("\\x{:02x}", code);
    } else {
      shown += letter;
    }
  }
  return shown;
}

std::string_view nearest(std::string_view word, std::span<const std::string_view> candidates) {
  constexpr std::size_t kLongestCompared = 64;
  const std::string typed = lower_case(word.substr(0, kLongestCompared));
  std::string_view best;
  std::size_t fewest_edits = SIZE_MAX;
  for (const std::string_view candidate : candidates) {
    const std::string folded = lower_case(candidate.substr(0, kLongestCompared));
    const std::size_t edits = edit_distance(typed, folded);
    if (edits >= fewest_edits || !is_close(typed, folded)) continue;
    best = candidate;
    fewest_edits = edits;
  }
  return best;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string parse_label(std::string_view text) {
  // The limit on a certificate's common name.
  constexpr std::size_t kLongest = 64;
  std::string label = lower_case(text);
  if (label.empty() || label.size() > kLongest || label.find_first_of(".-") == 0 ||
      label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != std::string::npos) {
    throw Error(
        R"("{}" is not a name: use up to {} letters, digits, ".", "_" and "-", as in db-1.example)",
        text, kLongest);
  }
  return label;
}

}  // namespace far
