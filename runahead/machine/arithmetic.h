#pragma once

#include <bit>

#include "runahead/machine/block.h"

/// The processor's integer operations, on values that may be partly unknown. A bit or a flag that
/// they call known is what the processor would compute, whatever the unknown bits are.
namespace far::runahead::arithmetic {

using Code = Op::Code;

/// Of an operation.
struct Width {
  explicit Width(unsigned size) : bits(size * 8), mask(kAllBits >> (64 - bits)) {}
  /// Moved to the top of a word, a value carries and overflows as the word does.
  std::uint64_t raise(std::uint64_t value) const { return value << (64 - bits); }
  std::int64_t sign_extend(std::uint64_t value) const {
    return static_cast<std::int64_t>(raise(value)) >> (64 - bits);
  }

  unsigned bits;
  std::uint64_t mask;
};

/// A write of one or two bytes keeps the rest of a register, and a wider one clears it.
inline void put(Value& target, Value value, Width width) {
  const std::uint64_t kept = width.bits < 32 ? ~width.mask : 0;
  target.bits = (target.bits & kept) | (value.bits & width.mask);
  target.known = (target.known | ~kept) & (value.known | ~width.mask);
}

/// An unknown bit of a sum or a product spoils those above it.
inline std::uint64_t below_unknown(std::uint64_t known) { return known & ~(known + 1); }

inline std::uint8_t zero_and_sign(std::uint64_t raised) {
  return (raised == 0 ? Flags::kZero : 0) | (raised >> 63U) * Flags::kSign;
}

template <bool Subtracts>
Value add(Value left, Value right, Width width, Flags& flags) {
  const std::uint64_t one = width.raise(left.bits);
  const std::uint64_t other = width.raise(right.bits);
  const std::uint64_t raised = Subtracts ? one - other : one + other;
  const bool carries = Subtracts ? one < other : raised < one;
  const std::uint64_t overflows = (Subtracts ? one ^ other : ~(one ^ other)) & (one ^ raised);
  const Value result{raised >> (64 - width.bits), below_unknown(left.known & right.known)};
  flags.bits =
      zero_and_sign(raised) | carries * Flags::kCarry | (overflows >> 63U) * Flags::kOverflow;
  flags.known = result.is_known(width.mask) ? Flags::kArithmetic : 0;
  return result;
}

inline Flags flags_of_product(bool overflows) {
  constexpr std::uint8_t kBoth = Flags::kCarry | Flags::kOverflow;
  return {overflows ? kBoth : std::uint8_t{0}, kBoth};
}

inline Value multiply(Value left, Value right, Width width, Flags& flags) {
  std::int64_t product = 0;
  const bool overflows =
      __builtin_mul_overflow(width.sign_extend(left.bits), width.sign_extend(right.bits), &product);
  const Value result{static_cast<std::uint64_t>(product), below_unknown(left.known & right.known)};
  flags = result.is_known(width.mask)
              ? flags_of_product(overflows || product != width.sign_extend(result.bits))
              : Flags{};
  return result;
}

/// Those of and, or and xor.
inline Flags flags_of_bits(Value result, Width width) {
  const std::uint64_t ones = width.raise(result.bits & result.known);
  const bool knows_zero = ones != 0 || result.is_known(width.mask);
  return {zero_and_sign(ones),
          static_cast<std::uint8_t>(Flags::kCarry | Flags::kOverflow | knows_zero * Flags::kZero |
                                    (width.raise(result.known) >> 63U) * Flags::kSign)};
}

inline Value bit_and(Value left, Value right) {
  return {left.bits & right.bits,
          (left.known & right.known) | (left.known & ~left.bits) | (right.known & ~right.bits)};
}

inline Value bit_or(Value left, Value right) {
  return {left.bits | right.bits,
          (left.known & right.known) | (left.known & left.bits) | (right.known & right.bits)};
}

/// `count` is not zero. Known bits shift as bits do, once it is the unknown ones that are set.
inline std::uint64_t shifted(Code code, std::uint64_t value, std::uint64_t filler, unsigned count,
                             Width width) {
  value &= width.mask;
  if (code == Code::shift_left) return value << count;
  if (code == Code::shift_right) return value >> count;
  if (code == Code::shift_signed) return width.sign_extend(value) >> count;
  if (code == Code::rotate_left || code == Code::rotate_right) filler = value;
  filler &= width.mask;
  count %= width.bits;
  if (count == 0) return value;
  return code == Code::rotate_left || code == Code::funnel_left
             ? value << count | filler >> (width.bits - count)
             : value >> count | filler << (width.bits - count);
}

/// Any shift or rotation. `filler` is for a funnel.
inline Value shift(Code code, Value value, Value filler, Value count, Width width, Flags& flags) {
  const unsigned count_mask = width.bits == 64 ? 63 : 31;
  const bool is_funnel = code == Code::funnel_left || code == Code::funnel_right;
  const unsigned places = count.bits & count_mask;
  if (!count.is_known(count_mask) || (is_funnel && places >= width.bits))
    return flags = {}, Value{};
  if (places == 0) return value;
  const Value result{shifted(code, value.bits, filler.bits, places, width),
                     ~shifted(code, ~value.known, ~filler.known, places, width)};
  if (code == Code::rotate_left || code == Code::rotate_right) {
    flags.known &= ~(Flags::kCarry | Flags::kOverflow);
    return result;
  }
  flags = flags_of_bits(result, width);
  flags.known &= Flags::kZero | Flags::kSign;
  if (places >= width.bits) return result;
  const bool is_left = code == Code::shift_left || code == Code::funnel_left;
  const unsigned last_out = is_left ? width.bits - places : places - 1;
  flags.bits |= (value.bits >> last_out & 1) * Flags::kCarry;
  flags.known |= (value.known >> last_out & 1) * Flags::kCarry;
  return result;
}

Value add_with_carry(bool subtracts, Value left, Value right, Width width, Flags& flags);
/// Any that has one result, and is computed only if both operands are wholly known.
Value compute(const Op& op, Value left, Value right, Flags& flags);
/// Leaves the remainder in `high` and the quotient in `low`.
void divide(bool is_signed, Value& high, Value& low, Value divisor, Width width);

}  // namespace far::runahead::arithmetic
