// Sizes as people type them, against a second reading of the same text.

#include <cmath>
#include <string>

#include "base/size.h"
#include "base/text.h"
#include "tests/fuzz/fuzzer.h"

namespace {

using namespace far;
using fuzz::insist;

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

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const std::optional<Bytes> parsed = parse_size(text);
  if (!parsed) return 0;
  check_value(std::string(text), *parsed);
  insist(parse_size(std::to_string(parsed->count)) == parsed, "far run can pass a size on");
  if (*parsed < gib(1U << 29U)) {
    const Bytes shown = parse_size(format_size(*parsed)).value_or(Bytes{UINT64_MAX});
    insist(std::max(shown.beyond(*parsed), parsed->beyond(shown)) <= *parsed / 16,
           "a size in a message can be typed back");
  }
  return 0;
}
