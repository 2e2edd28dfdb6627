#include "base/size.h"

namespace far {
namespace {

constexpr std::uint64_t kLargest = 1ULL << 60U;
constexpr std::size_t kMostDigits = 19;

char lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

bool take(std::string_view& text, char wanted) {
  if (text.empty() || lower(text.front()) != wanted) return false;
  text.remove_prefix(1);
  return true;
}

void skip_space(std::string_view& text) {
  while (take(text, ' ') || take(text, '\t') || take(text, '\r') || take(text, '\n')) {
  }
}

std::size_t take_digits(std::string_view& text, std::uint64_t& value) {
  std::size_t digits = 0;
  for (; !text.empty() && text.front() >= '0' && text.front() <= '9'; text.remove_prefix(1)) {
    value = value * 10 + static_cast<std::uint64_t>(text.front() - '0');
    ++digits;
  }
  return digits;
}

struct Decimal {
  std::uint64_t digits = 0;
  /// How many of them follow the point.
  std::size_t decimals = 0;
};

/// With the space around it.
std::optional<Decimal> take_decimal(std::string_view& text) {
  Decimal number;
  skip_space(text);
  const std::size_t whole = take_digits(text, number.digits);
  number.decimals = take(text, '.') ? take_digits(text, number.digits) : 0;
  skip_space(text);
  if (whole + number.decimals == 0 || whole + number.decimals > kMostDigits) return {};
  return number;
}

unsigned take_unit_shift(std::string_view& text) {
  unsigned shift = 0;
  for (const char unit : std::string_view("kmgtp")) {
    shift += 10;
    if (take(text, unit)) {
      take(text, 'i');
      return shift;
    }
  }
  return 0;
}

}  // namespace

std::optional<Bytes> parse_size(std::string_view text) {
  const std::optional<Decimal> number = take_decimal(text);
  const unsigned shift = take_unit_shift(text);
  take(text, 'b');
  skip_space(text);
  if (!number || !text.empty()) return {};
  const auto [digits, decimals] = *number;
  if (decimals > 0 && shift == 0) return {};

  __uint128_t value = static_cast<__uint128_t>(digits) << shift;
  for (std::size_t place = 0; place < decimals; ++place) value /= 10;
  if (value > kLargest) return {};
  return Bytes{static_cast<std::uint64_t>(value)};
}

std::optional<Percentage> parse_percentage(std::string_view text, Percentage most) {
  const std::optional<Decimal> number = take_decimal(text);
  take(text, '%');
  skip_space(text);
  if (!number || !text.empty()) return {};
  const auto [digits, decimals] = *number;

  __uint128_t value = static_cast<__uint128_t>(digits) * percent(1).millionths;
  for (std::size_t place = 0; place < decimals; ++place) value = (value + 9) / 10;
  if (value > most.millionths) return {};
  return Percentage{static_cast<std::uint32_t>(value)};
}

}  // namespace far
