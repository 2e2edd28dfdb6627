#include "runahead/machine/vectors.h"

#include <emmintrin.h>

#include <bit>
#include <cmath>
#include <type_traits>

namespace far::runahead {
namespace {

using Code = Op::Code;
using LaneOp = Op::LaneOp;
using Masks = std::array<std::uint8_t, Vector::kSize>;

constexpr unsigned kSseSize = 16;

template <typename Lane>
Lane lane_at(const Vector& vector, unsigned byte) {
  Lane lane{};
  std::memcpy(&lane, &vector.bytes[byte], sizeof lane);
  return lane;
}

/// The top bit of each byte.
std::uint64_t top_bits(const Masks& bytes) {
  std::uint64_t bits = 0;
  for (unsigned byte = 0; byte < bytes.size(); byte += kSseSize) {
    const __m128i part = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&bytes[byte]));
    bits |= static_cast<std::uint64_t>(_mm_movemask_epi8(part)) << byte;
  }
  return bits;
}

/// A bit for each byte that has no unknown bit.
std::uint64_t whole_bytes(Masks masks) {
  for (std::uint8_t& mask : masks) mask = mask == UINT8_MAX ? UINT8_MAX : 0;
  return top_bits(masks);
}

Masks masks_of(std::uint64_t known, unsigned size) {
  Masks masks;
  masks.fill(UINT8_MAX);
  for (known = ~known & low_bits(size); known != 0; known &= known - 1) {
    masks[std::countr_zero(known)] = 0;
  }
  return masks;
}

/// Stores the first `op.size` bytes of `result`, and zeros above them.
void commit(const Op& op, Vector result, State& state) {
  Vector& target = state.vectors[op.target];
  const auto size = static_cast<std::int8_t>(op.size);
  for (std::int8_t byte = 0; byte < std::int8_t{Vector::kSize}; ++byte)
    result.bytes[byte] &= byte < size ? UINT8_MAX : 0;
  result.known |= ~low_bits(op.size);
  if (op.keeps_upper) {
    std::copy_n(result.bytes.begin(), kSseSize, target.bytes.begin());
    target.known = (target.known | low_bits(kSseSize)) & (result.known | ~low_bits(kSseSize));
  } else {
    target = result;
  }
}

template <typename Number>
bool compares(unsigned predicate, Number left, Number right) {
  const std::array outcomes{left == right, left < right, left <= right, false};
  return outcomes[predicate % 4] != ((predicate & 4U) != 0);
}

/// The commonest of all, in a loop that the compiler vectorises.
Vector equal_bytes(const Vector& left, const Vector& right) {
  Vector result{.known = left.known & right.known};
  for (unsigned byte = 0; byte < Vector::kSize; ++byte)
    result.bytes[byte] = left.bytes[byte] == right.bytes[byte] ? UINT8_MAX : 0;
  return result;
}

template <typename Lane>
Vector run_lanes(const Op& op, const State& state) {
  const Vector& left = state.vectors[op.left];
  const Vector& right = state.vectors[op.right];
  const unsigned immediate = op.number >> 8U;
  Vector result{.known = left.known & right.known};
  const auto each = [&](auto combine) {
    if ((result.known & low_bits(op.size)) == 0) return result;
    for (unsigned byte = 0; byte < op.size; byte += sizeof(Lane)) {
      const auto lane =
          static_cast<Lane>(combine(lane_at<Lane>(left, byte), lane_at<Lane>(right, byte), byte));
      std::memcpy(&result.bytes[byte], &lane, sizeof lane);
      const std::uint64_t bytes = low_bits(sizeof lane) << byte;
      if (sizeof lane > 1 && (result.known & bytes) != bytes) result.known &= ~bytes;
    }
    return result;
  };
  using Word = std::uint64_t;
  using Signed = std::make_signed_t<Lane>;
  const bool shifts_out = immediate >= sizeof(Lane) * 8;
  switch (static_cast<LaneOp>(op.number)) {
    case LaneOp::bit_and:
      return each([](Word a, Word b, unsigned) { return a & b; });
    case LaneOp::bit_and_not:
      return each([](Word a, Word b, unsigned) { return ~a & b; });
    case LaneOp::bit_or:
      return each([](Word a, Word b, unsigned) { return a | b; });
    case LaneOp::bit_xor:
      return each([](Word a, Word b, unsigned) { return a ^ b; });
    case LaneOp::truth_table:
      result.known &= state.vectors[op.target].known;
      return each([&](Word b, Word c, unsigned byte) {
        const Word a = lane_at<Lane>(state.vectors[op.target], byte);
        Word bits = 0;
        for (unsigned row = 0; row < 8; ++row) {
          const auto if_set = [&](unsigned bit, Word word) {
            return (row & bit) != 0 ? word : ~word;
          };
          if ((immediate >> row & 1) != 0) bits |= if_set(4, a) & if_set(2, b) & if_set(1, c);
        }
        return bits;
      });
    case LaneOp::add:
      return each([](Word a, Word b, unsigned) { return a + b; });
    case LaneOp::subtract:
      return each([](Word a, Word b, unsigned) { return a - b; });
    case LaneOp::multiply:
      return each([](Word a, Word b, unsigned) { return a * b; });
    case LaneOp::multiply_halves:
      return each([](Word a, Word b, unsigned) { return (a & UINT32_MAX) * (b & UINT32_MAX); });
    case LaneOp::least:
      return each([](Lane a, Lane b, unsigned) { return std::min(a, b); });
    case LaneOp::greatest:
      return each([](Lane a, Lane b, unsigned) { return std::max(a, b); });
    case LaneOp::shift_left:
      return each([&](Word a, Word, unsigned) { return shifts_out ? 0 : a << immediate; });
    case LaneOp::shift_right:
      return each([&](Word a, Word, unsigned) { return shifts_out ? 0 : a >> immediate; });
    case LaneOp::compare:
      return each([&](Lane a, Lane b, unsigned) { return -compares(immediate, a, b); });
    case LaneOp::compare_signed:
      if (sizeof(Lane) == 1 && immediate == 0) return equal_bytes(left, right);
      return each([&](Lane a, Lane b, unsigned) {
        return -compares(immediate, static_cast<Signed>(a), static_cast<Signed>(b));
      });
    case LaneOp::overlap:
      return each([&](Word a, Word b, unsigned) { return -(((a & b) == 0) == (immediate != 0)); });
    case LaneOp::pick_bytes:
      result.known = right.known;
      return each([&](Word, Word pick, unsigned byte) {
        if (pick > INT8_MAX) return std::uint8_t{0};
        const unsigned source = byte - byte % kSseSize + pick % kSseSize;
        result.known &= ~((~left.known >> source & 1) << byte);
        return left.bytes[source];
      });
  }
  return {};
}

/// `source_of(byte)` gives a place as in a Shuffle.
Vector shuffled(const Op& op, const State& state, auto source_of) {
  const std::array sources{&state.vectors[op.left], &state.vectors[op.right],
                           &state.vectors[kZeroVector]};
  Vector result;
  for (unsigned byte = 0; byte < op.size; ++byte) {
    const unsigned place = source_of(byte);
    const Vector& source = *sources[place / Vector::kSize];
    result.bytes[byte] = source.bytes[place % Vector::kSize];
    result.known |= (source.known >> place % Vector::kSize & 1) << byte;
  }
  return result;
}

Value sign_bits(const Op& op, const Vector& vector) {
  const Value bytes{top_bits(vector.bytes) & low_bits(op.size), vector.known | ~low_bits(op.size)};
  if (op.detail == 1) return bytes;
  Value lanes = Value::of(0);
  for (unsigned lane = 0, last = op.detail - 1; last < op.size; ++lane, last += op.detail) {
    lanes.bits |= (bytes.bits >> last & 1) << lane;
    lanes.known &= ~((~bytes.known >> last & 1) << lane);
  }
  return lanes;
}

Flags compare_whole(const Op& op, const Vector& left, const Vector& right) {
  if ((left.known & right.known & low_bits(op.size)) != low_bits(op.size)) return {};
  Flags flags{0, Flags::kArithmetic | Flags::kParity};
  if (op.code == Code::test_vectors) {
    flags.bits = Flags::kZero | Flags::kCarry;
    for (unsigned byte = 0; byte < op.size; ++byte) {
      if ((left.bytes[byte] & right.bytes[byte]) != 0) flags.bits &= ~Flags::kZero;
      if ((~left.bytes[byte] & right.bytes[byte]) != 0) flags.bits &= ~Flags::kCarry;
    }
    return flags;
  }
  const auto number = [&](const Vector& vector) {
    return op.size == sizeof(float) ? lane_at<float>(vector, 0) : lane_at<double>(vector, 0);
  };
  if (std::isunordered(number(left), number(right))) {
    flags.bits = Flags::kZero | Flags::kCarry | Flags::kParity;
  }
  if (number(left) < number(right)) flags.bits = Flags::kCarry;
  if (number(left) == number(right)) flags.bits = Flags::kZero;
  return flags;
}

}  // namespace

void load_vector(const Op& op, Value address, State& state, Memory& memory,
                 std::uint64_t instruction) {
  Vector result;
  Masks known{};
  if (address.is_known()) {
    memory.read(address.bits, op.size, result.bytes.data(), known.data(), instruction);
  }
  result.known = whole_bytes(known);
  commit(op, result, state);
}

void store_vector(const Op& op, Value address, const State& state, Memory& memory,
                  std::uint64_t instruction) {
  if (!address.is_known()) return;
  const Vector& vector = state.vectors[op.target];
  memory.write(address.bits, op.size, vector.bytes.data(), masks_of(vector.known, op.size).data(),
               instruction);
}

void touch_lanes(const Op& op, const State& state, Memory& memory, std::uint64_t instruction) {
  const Value base = state.registers[op.left];
  const Vector& indexes = state.vectors[op.right];
  for (unsigned byte = 0; byte < op.size && base.is_known(); byte += op.target) {
    if ((~indexes.known >> byte & low_bits(op.target)) != 0) continue;
    const std::uint64_t index = op.target == 4 ? lane_at<std::int32_t>(indexes, byte)
                                               : lane_at<std::int64_t>(indexes, byte);
    memory.touch(base.bits + (index << op.detail) + op.number, 1, instruction);
  }
}

void run_vector(const Op& op, const Block& block, State& state) {
  switch (op.code) {
    case Code::move_vector:
      return commit(op, state.vectors[op.right], state);
    case Code::shuffle: {
      const Shuffle& places = block.shuffles[op.number];
      return commit(op, shuffled(op, state, [&](unsigned byte) { return places[byte]; }), state);
    }
    case Code::lanes: {
      const auto run = op.detail == 1   ? run_lanes<std::uint8_t>
                       : op.detail == 2 ? run_lanes<std::uint16_t>
                       : op.detail == 4 ? run_lanes<std::uint32_t>
                                        : run_lanes<std::uint64_t>;
      return commit(op, run(op, state), state);
    }
    case Code::blend: {
      const Value mask = state.registers[op.number];
      const Vector result = shuffled(op, state, [&](unsigned byte) {
        return (mask.bits >> byte / op.detail & 1) != 0 ? byte : Shuffle::kRight + byte;
      });
      return commit(op, mask.is_known(low_bits(op.size / op.detail)) ? result : Vector{}, state);
    }
    case Code::clear_upper_halves:
      for (Vector& vector : std::span(state.vectors).first(16)) {
        std::fill(vector.bytes.begin() + kSseSize, vector.bytes.end(), 0);
        vector.known |= ~low_bits(kSseSize);
      }
      return;
    case Code::forget_vector:
      state.vectors[op.target].known = 0;
      return;
    case Code::to_vector: {
      Vector result;
      Masks known{};
      std::memcpy(result.bytes.data(), &state.registers[op.left].bits, sizeof(std::uint64_t));
      std::memcpy(known.data(), &state.registers[op.left].known, sizeof(std::uint64_t));
      result.known = whole_bytes(known);
      return commit(op, result, state);
    }
    case Code::from_vector: {
      const Vector& source = state.vectors[op.right];
      Value& target = state.registers[op.target];
      target.bits = lane_at<std::uint64_t>(source, 0) & low_bits(op.size * 8UL);
      std::memcpy(&target.known, masks_of(source.known, op.size).data(), sizeof target.known);
      return;
    }
    case Code::sign_bits:
      state.registers[op.target] = sign_bits(op, state.vectors[op.right]);
      return;
    default:
      state.flags = compare_whole(op, state.vectors[op.left], state.vectors[op.right]);
  }
}

}  // namespace far::runahead
