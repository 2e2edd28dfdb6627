#pragma once

#include <bit>

#include "runahead/machine/block.h"

/// The processor's integer operations, on values that may be partly unknown. A bit or a flag that
/// they call known is what the processor would compute, whatever the unknown bits are.
namespace far::runahead::arithmetic {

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

/// Any shift or rotation. `filler` is for a funnel.
Value shift(Op::Code code, Value value, Value filler, Value count, Width width, Flags& flags);
Value add_with_carry(bool subtracts, Value left, Value right, Width width, Flags& flags);
/// Any that has one result, and is computed only if both operands are wholly known.
Value compute(const Op& op, Value left, Value right, Flags& flags);
/// Leaves the remainder in `high` and the quotient in `low`.
void divide(bool is_signed, Value& high, Value& low, Value divisor, Width width);

}  // namespace far::runahead::arithmetic
