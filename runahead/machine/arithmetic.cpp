#include "runahead/machine/arithmetic.h"

#include <nmmintrin.h>

namespace far::runahead::arithmetic {
namespace {

using Wide = __uint128_t;
using SignedWide = __int128_t;

__attribute__((target("sse4.2"))) std::uint64_t crc32(std::uint32_t sum, std::uint64_t bits,
                                                      unsigned size) {
  if (size == 8) return _mm_crc32_u64(sum, bits);
  for (; size > 0; --size, bits >>= 8U) sum = _mm_crc32_u8(sum, static_cast<std::uint8_t>(bits));
  return sum;
}

Flags only(std::uint8_t known, bool carry, bool zero) {
  return {static_cast<std::uint8_t>(carry * Flags::kCarry | zero * Flags::kZero), known};
}

}  // namespace

Value add_with_carry(bool subtracts, Value left, Value right, Width width, Flags& flags) {
  const Value carry{flags.bits & 1U, (flags.known & 1U) | ~1ULL};
  const auto step = subtracts ? add<true> : add<false>;
  Flags first;
  const Value result = step(step(left, right, width, first), carry, width, flags);
  flags.bits ^= first.bits & (Flags::kCarry | Flags::kOverflow);
  return result;
}

Value compute(const Op& op, Value left_value, Value right_value, Flags& flags) {
  const Width width(op.size);
  const std::uint64_t left_mask = op.code == Code::crc32 ? UINT32_MAX : width.mask;
  const std::uint64_t right_mask = op.code == Code::crc32           ? Width(op.detail).mask
                                   : op.code == Code::keep_low_bits ? UINT8_MAX
                                                                    : width.mask;
  flags = {};
  if (!left_value.is_known(left_mask) || !right_value.is_known(right_mask)) return {};
  const std::uint64_t left = left_value.bits & left_mask;
  const std::uint64_t right = right_value.bits & right_mask;
  constexpr std::uint8_t kCarryAndZero = Flags::kCarry | Flags::kZero;
  switch (op.code) {
    case Code::high_signed_product: {
      const SignedWide product = SignedWide{width.sign_extend(left)} * width.sign_extend(right);
      flags = flags_of_product(product != width.sign_extend(static_cast<std::uint64_t>(product)));
      return Value::of(product >> width.bits);
    }
    case Code::high_product: {
      const auto high = static_cast<std::uint64_t>(Wide{left} * right >> width.bits);
      flags = flags_of_product(high != 0);
      return Value::of(high);
    }
    case Code::swap_bytes:
      return Value::of(__builtin_bswap64(width.raise(right)));
    case Code::crc32:
      return Value::of(crc32(static_cast<std::uint32_t>(left), right, op.detail));
    case Code::count_ones:
      flags = only(Flags::kArithmetic, false, right == 0);
      return Value::of(std::popcount(right));
    case Code::leading_zeros:
    case Code::trailing_zeros: {
      const unsigned zeros = op.code == Code::leading_zeros ? width.bits - std::bit_width(right)
                                                            : std::countr_zero(right | ~width.mask);
      flags = only(kCarryAndZero, right == 0, zeros == 0);
      return Value::of(zeros);
    }
    case Code::highest_bit:
    case Code::lowest_bit:
      flags = only(Flags::kZero, false, right == 0);
      return Value::of(op.code == Code::highest_bit ? std::bit_width(right) - 1
                                                    : std::countr_zero(right));
    case Code::keep_low_bits: {
      const Value result = Value::of(left & low_bits(right));
      flags = flags_of_bits(result, width);
      flags.bits |= (right >= width.bits) * Flags::kCarry;
      return result;
    }
    case Code::test_masks:
      flags = only(Flags::kArithmetic, (left | right) == width.mask, (left | right) == 0);
      return {};
    default:
      return {};
  }
}

void divide(bool is_signed, Value& high, Value& low, Value divisor, Width width) {
  const bool is_known = ((high.known & low.known & divisor.known) | ~width.mask) == kAllBits;
  const auto extend = [&](std::uint64_t bits) -> SignedWide {
    return is_signed ? SignedWide{width.sign_extend(bits)} : SignedWide{bits & width.mask};
  };
  const Wide dividend =
      static_cast<Wide>(extend(high.bits)) << width.bits | (low.bits & width.mask);
  const SignedWide by = extend(divisor.bits);
  high = low = {};
  // The processor traps where the quotient does not fit, so anything will do there.
  if (!is_known || by == 0) return;
  const Wide quotient = !is_signed ? dividend / by
                        : by == -1 ? -dividend
                                   : static_cast<SignedWide>(dividend) / by;
  low = Value::of(quotient);
  high = Value::of(dividend - quotient * by);
}

}  // namespace far::runahead::arithmetic
