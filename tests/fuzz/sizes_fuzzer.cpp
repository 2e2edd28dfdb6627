// Sizes and percentages as people type them, against a second reading of the same text.

#include <array>
#include <cmath>
#include <string>

#include "base/size.h"
#include "base/text.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using fuzz::insist;

fuzz::Milestone size_accepted("a size with a unit is accepted");
fuzz::Milestone fraction_accepted("a fraction is accepted");
fuzz::Milestone percentage_accepted("a percentage is accepted");
fuzz::Milestone text_refused("a text is refused");

void check_value(const std::string& text, Bytes size) {
  insist(text.find_first_not_of("0123456789. \t\r\nkKmMgGtTpPiIbB") == std::string::npos,
         "a size has only digits, blanks and a unit");
  const std::size_t unit = text.find_first_of("kKmMgGtTpP");
  const std::size_t power =
      unit == std::string::npos ? 0 : std::string_view("kKmMgGtTpP").find(text[unit]) / 2 + 1;
  const long double exact =
      std::ldexp(std::strtold(text.c_str(), nullptr), 10 * static_cast<int>(power));
  insist(std::abs(exact - static_cast<long double>(size.count)) <= 1.25L, "a size has its value");
}

void check_percentage(const std::string& text) {
  const std::optional<Percentage> parsed = parse_percentage(text, percent(10'000));
  if (!parsed) return;
  percentage_accepted.reach();
  insist(text.find_first_not_of("0123456789. \t\r\n%") == std::string::npos,
         "a percentage has only digits, blanks and its sign");
  insist(std::abs(std::strtod(text.c_str(), nullptr) / 100 - parsed->fraction()) < 1.01e-6,
         "a percentage has its value");
}

void check(const std::string& text) {
  check_percentage(text);
  const std::optional<Bytes> parsed = parse_size(text);
  if (!parsed) return text_refused.reach();
  if (text.find_first_of("kKmMgGtTpP") != std::string::npos) size_accepted.reach();
  if (text.find('.') != std::string::npos) fraction_accepted.reach();
  check_value(text, *parsed);
  insist(parse_size(std::to_string(parsed->count)) == parsed, "far run can pass a size on");
  if (*parsed < gib(1U << 29U)) {
    const Bytes shown = parse_size(format_size(*parsed)).value_or(Bytes{UINT64_MAX});
    insist(std::max(shown.beyond(*parsed), parsed->beyond(shown)) <= *parsed / 16,
           "a size in a message can be typed back");
  }
}

/// Few random texts are sizes.
std::string plausible_size(fuzz::Input input) {
  constexpr std::array kUnits{"", "K", "m", "G", " GiB", "TB", "p", "b", "x"};
  const auto digits = [&](std::size_t most) {
    std::string text;
    for (std::size_t left = input.below(most) + 1; left > 0; --left) {
      text += static_cast<char>('0' + input.below(10));
    }
    return text;
  };
  std::string text = digits(21);
  if (input.below(2) == 1) text += "." + digits(12);
  return text + kUnits[input.below(kUnits.size())];
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  check(std::string(reinterpret_cast<const char*>(data), size));
  const std::string plausible = plausible_size({data, size});
  check(plausible);
  check_percentage(plausible.substr(0, 3) + "%");
  return 0;
}
