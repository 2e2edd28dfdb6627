#include "runahead/machine/rare_steps.h"

#include "runahead/machine/arithmetic.h"
#include "runahead/machine/vectors.h"

namespace far::runahead {
namespace {

using namespace arithmetic;

/// Anything longer is a stream, which the prefetchers follow better.
constexpr std::size_t kLongestString = 4 * kPageSize;

void spoil(Memory& memory, std::uint64_t address, std::size_t size, std::uint64_t instruction) {
  static constexpr std::array<std::uint8_t, kLongestString> kUnknown{};
  memory.write(address, size, kUnknown.data(), kUnknown.data(), instruction);
}

bool run_string(const Op& op, State& state, Memory& memory, std::uint64_t instruction) {
  const Value count = op.left == always_zero ? Value::of(1) : state.registers[op.left];
  if (count.is_known() && count.bits > kLongestString / op.size) return false;
  const std::size_t size = (count.is_known() ? count.bits : 1) * op.size;
  std::array<std::uint8_t, kLongestString> bytes;
  std::array<std::uint8_t, kLongestString> known;
  const auto step_on = [&](Value& pointer) {
    pointer = {pointer.bits + size, pointer.is_known() && count.is_known() ? kAllBits : 0};
  };
  Value& source = state.registers[rsi];
  Value& target = state.registers[rdi];
  // A copy that reads what it has just written repeats itself.
  const bool is_plain_copy = op.code == Code::copy_string && source.is_known();
  if (is_plain_copy) memory.read(source.bits, size, bytes.data(), known.data(), instruction);
  if (op.code == Code::fill_string) {
    std::memcpy(bytes.data(), &state.registers[rax].bits, op.size);
    std::memcpy(known.data(), &state.registers[rax].known, op.size);
    for (std::size_t done = op.size; done < size; done *= 2) {
      std::memcpy(&bytes[done], bytes.data(), std::min(done, size - done));
      std::memcpy(&known[done], known.data(), std::min(done, size - done));
    }
  }
  const bool has_bytes =
      op.code == Code::fill_string || (is_plain_copy && target.bits - source.bits - 1 >= size - 1);
  if (target.is_known() && has_bytes && count.is_known()) {
    memory.write(target.bits, size, bytes.data(), known.data(), instruction);
  } else if (target.is_known()) {
    spoil(memory, target.bits, size, instruction);
  }
  step_on(target);
  if (op.code == Code::copy_string) step_on(source);
  state.registers[op.left] = Value::of(0);
  return true;
}

void run_integer(const Op& op, State& state, Value left, Value right) {
  Value& target = state.registers[op.target];
  const Width width(op.size);
  Flags flags = state.flags;
  switch (op.code) {
    case Code::add_with_carry:
    case Code::subtract_with_borrow:
      put(target, add_with_carry(op.code != Code::add_with_carry, left, right, width, flags),
          width);
      break;
    case Code::funnel_left:
    case Code::funnel_right:
      put(target, shift(op.code, target, left, right, width, flags), width);
      break;
    case Code::divide:
    case Code::divide_signed: {
      Value high = target;
      divide(op.code == Code::divide_signed, high, left, right, width);
      put(target, high, width);
      put(state.registers[op.left], left, width);
      flags = {};
      break;
    }
    case Code::forget:
      target = {};
      break;
    case Code::test_bit: {
      const unsigned place = right.bits % width.bits;
      const bool is_known = right.is_known(width.bits - 1) && (left.known >> place & 1) != 0;
      flags.bits = (flags.bits & Flags::kZero) | (left.bits >> place & 1) * Flags::kCarry;
      flags.known = (flags.known & Flags::kZero) | is_known * Flags::kCarry;
      break;
    }
    case Code::highest_bit:
    case Code::lowest_bit: {
      const Value place = compute(op, left, right, flags);
      if (flags.known == 0) target = {};
      if (flags.known != 0 && (flags.bits & Flags::kZero) == 0) put(target, place, width);
      break;
    }
    default:
      put(target, compute(op, left, right, flags), width);
  }
  if (op.sets_flags) state.flags = flags;
}

}  // namespace

Halt run_rare_step(const Op& op, State& state, Machine& machine) {
  Memory& memory = machine.memory;
  const std::uint64_t instruction = machine.block.start + op.offset;
  if (op.code >= Code::move_vector) return run_vector(op, machine.block, state), Halt::at_exit;
  if (op.code == Code::gather) return touch_lanes(op, state, memory, instruction), Halt::at_exit;
  const Value left = state.registers[op.left];
  const Value right = state.registers[op.right];
  const Value address{left.bits + (right.bits << op.detail % 4) + op.number,
                      left.known & right.known};
  switch (op.code) {
    case Code::touch:
      if (address.is_known()) memory.touch(address.bits, op.size, instruction);
      break;
    case Code::spoil:
      if (address.is_known()) spoil(memory, address.bits, op.size, instruction);
      break;
    case Code::load_vector:
      load_vector(op, address, state, memory, instruction);
      return memory.misses().empty() ? Halt::at_exit : Halt::at_miss;
    case Code::store_vector:
      store_vector(op, address, state, memory, instruction);
      break;
    case Code::copy_string:
    case Code::fill_string:
      return run_string(op, state, memory, instruction) ? Halt::at_exit : Halt::for_good;
    case Code::forget_flags:
      state.flags.known &= ~op.number;
      break;
    default:
      run_integer(op, state, left, {right.bits + op.number, right.known});
  }
  return Halt::at_exit;
}

}  // namespace far::runahead
