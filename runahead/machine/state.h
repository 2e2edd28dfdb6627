#pragma once

#include <array>
#include <cstdint>

namespace far::runahead {

inline constexpr std::uint64_t kAllBits = ~0ULL;

constexpr std::uint64_t low_bits(std::uint64_t count) {
  return count >= 64 ? kAllBits : (1ULL << count) - 1;
}

/// A word of which some bits may be unknown, because they depend on a page that is missing.
struct Value {
  static constexpr Value of(std::uint64_t bits) { return {bits, kAllBits}; }
  constexpr bool is_known(std::uint64_t mask = kAllBits) const { return (known & mask) == mask; }

  std::uint64_t bits = 0;
  std::uint64_t known = 0;
};

struct Vector {
  static constexpr unsigned kSize = 64;

  alignas(16) std::array<std::uint8_t, kSize> bytes{};
  /// A bit for each byte.
  std::uint64_t known = 0;
};

/// The first sixteen are in the order of their encodings.
enum Register : std::uint8_t {
  rax,
  rcx,
  rdx,
  rbx,
  rsp,
  rbp,
  rsi,
  rdi,
  r8,
  /// AVX-512's masks.
  k0 = 16,
  thread_pointer = k0 + 8,
  always_zero,
  /// Takes results that are wanted only for their flags.
  discarded,
  /// Where the indirect jump, call or return that ends a block goes.
  destination,
  /// These last for one instruction.
  first_temporary,
  register_count = first_temporary + 12,
};

inline constexpr std::uint8_t kZeroVector = 32;
inline constexpr std::uint8_t kFirstTemporaryVector = 33;
inline constexpr std::uint8_t kVectorCount = kFirstTemporaryVector + 4;

struct Flags {
  static constexpr std::uint8_t kCarry = 1;
  static constexpr std::uint8_t kZero = 2;
  static constexpr std::uint8_t kSign = 4;
  static constexpr std::uint8_t kOverflow = 8;
  /// Known only after a comparison of floats, the one use that compilers make of it.
  static constexpr std::uint8_t kParity = 16;
  static constexpr std::uint8_t kArithmetic = kCarry | kZero | kSign | kOverflow;

  static constexpr Flags of_rflags(std::uint64_t rflags) {
    const auto bit = [&](unsigned place, std::uint8_t flag) {
      return (rflags >> place & 1) * flag;
    };
    return {static_cast<std::uint8_t>(bit(0, kCarry) | bit(6, kZero) | bit(7, kSign) |
                                      bit(11, kOverflow) | bit(2, kParity)),
            kArithmetic | kParity};
  }

  // A `condition` is as the processor encodes it, where the lowest bit negates.
  bool decides(unsigned condition) const {
    constexpr std::array<std::uint8_t, 8> kNeeded{kOverflow,
                                                  kCarry,
                                                  kZero,
                                                  kCarry | kZero,
                                                  kSign,
                                                  kParity,
                                                  kSign | kOverflow,
                                                  kSign | kOverflow | kZero};
    return (kNeeded[condition / 2] & ~known) == 0;
  }
  bool meets(unsigned condition) const {
    static constexpr auto kMetByBits = [] {
      std::array<std::uint8_t, 32> table{};
      for (unsigned set = 0; set < table.size(); ++set) {
        const auto has = [&](unsigned flags) { return (set & flags) != 0; };
        const bool less = has(kSign) != has(kOverflow);
        unsigned place = 0;
        for (const bool is_met : {has(kOverflow), has(kCarry), has(kZero), has(kCarry | kZero),
                                  has(kSign), has(kParity), less, less || has(kZero)}) {
          table[set] |= static_cast<unsigned>(is_met) << place++;
        }
      }
      return table;
    }();
    return ((kMetByBits[bits] >> condition / 2 ^ condition) & 1) != 0;
  }

  std::uint8_t bits = 0;
  std::uint8_t known = 0;
};

/// What is known of a thread's registers. At first that is nothing.
struct State {
  State() {
    registers[always_zero] = Value::of(0);
    vectors[kZeroVector].known = kAllBits;
  }

  std::array<Value, register_count> registers;
  Flags flags;
  std::array<Vector, kVectorCount> vectors;
};

}  // namespace far::runahead
