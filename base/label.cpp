#include "base/label.h"

#include "base/error.h"

namespace far {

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
