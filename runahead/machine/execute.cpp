#include "runahead/machine/execute.h"

#include "runahead/machine/arithmetic.h"
#include "runahead/machine/vectors.h"

namespace far::runahead {
namespace {

using namespace arithmetic;
using Code = Op::Code;

/// Anything longer is a stream, which the prefetchers follow better.
constexpr std::size_t kLongestString = 4 * kPageSize;

/// A write of one or two bytes keeps the rest of a register, and a wider one clears it.
void put(Value& target, Value value, Width width) {
  const std::uint64_t kept = width.bits < 32 ? ~width.mask : 0;
  target.bits = (target.bits & kept) | (value.bits & width.mask);
  target.known = (target.known | ~kept) & (value.known | ~width.mask);
}

void spoil(Memory& memory, std::uint64_t address, std::size_t size, std::uint64_t instruction) {
  static constexpr std::array<std::uint8_t, kLongestString> kUnknown{};
  memory.write(address, size, kUnknown.data(), kUnknown.data(), instruction);
}

[[gnu::noinline]] bool run_string(const Op& op, State& state, Memory& memory,
                                  std::uint64_t instruction) {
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
  for (std::size_t done = 0; op.code == Code::fill_string && done < size; done += op.size) {
    std::memcpy(&bytes[done], &state.registers[rax].bits, op.size);
    std::memcpy(&known[done], &state.registers[rax].known, op.size);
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

[[gnu::noinline]] void run_rare(const Op& op, State& state, Value left, Value right) {
  Value& target = state.registers[op.target];
  const Width width(op.size);
  Flags flags = state.flags;
  switch (op.code) {
    case Code::add_with_carry:
    case Code::subtract_with_borrow:
      put(target, add_with_carry(op.code != Code::add_with_carry, left, right, width, flags),
          width);
      break;
    case Code::shift_left:
    case Code::shift_right:
    case Code::shift_signed:
    case Code::rotate_left:
    case Code::rotate_right:
      put(target, shift(op.code, left, {}, right, width, flags), width);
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

bool execute(const Block& block, State& state, Memory& memory) {
  auto& registers = state.registers;
  for (const Op& op : block.ops) {
    const auto instruction = [&] { return block.start + op.offset; };
    const auto left = [&] { return registers[op.left]; };
    const auto right = [&] {
      return Value{registers[op.right].bits + op.number, registers[op.right].known};
    };
    const auto address = [&] {
      const Value index = registers[op.right];
      return Value{left().bits + (index.bits << op.detail) + op.number, left().known & index.known};
    };
    const auto width = [&] { return Width(op.size); };
    const auto set = [&](Value value) { put(registers[op.target], value, width()); };
    const auto set_bits = [&](Value value) {
      if (op.sets_flags) state.flags = flags_of_bits(value, width());
      set(value);
    };
    Value& stack = registers[rsp];
    switch (op.code) {
      case Code::address:
        set({address().bits, below_unknown(address().known)});
        break;
      case Code::load:
        registers[op.target] = address().is_known()
                                   ? memory.load(address().bits, op.size, instruction())
                                   : Value{0, ~width().mask};
        break;
      case Code::store:
        if (address().is_known()) {
          memory.store(address().bits, op.size, registers[op.target], instruction());
        }
        break;
      case Code::touch:
        if (address().is_known()) memory.touch(address().bits, op.size, instruction());
        break;
      case Code::spoil:
        if (address().is_known()) spoil(memory, address().bits, op.size, instruction());
        break;
      case Code::load_vector:
        load_vector(op, address(), state, memory, instruction());
        break;
      case Code::store_vector:
        store_vector(op, address(), state, memory, instruction());
        break;
      case Code::gather:
        touch_lanes(op, state, memory, instruction());
        break;
      case Code::push:
        if (stack.is_known()) memory.store(stack.bits - 8, 8, right(), instruction());
        stack = {stack.bits - 8, below_unknown(stack.known)};
        break;
      case Code::pop: {
        const Value top = stack.is_known() ? memory.load(stack.bits, 8, instruction()) : Value{};
        stack = {stack.bits + 8, below_unknown(stack.known)};
        registers[op.target] = top;
        break;
      }
      case Code::move:
        set(right());
        break;
      case Code::zero_extend:
        set(bit_and(right(), Value::of(Width(op.detail).mask)));
        break;
      case Code::sign_extend:
        set({static_cast<std::uint64_t>(Width(op.detail).sign_extend(right().bits)),
             static_cast<std::uint64_t>(Width(op.detail).sign_extend(right().known))});
        break;
      case Code::add:
        set(add<false>(left(), right(), width(), state.flags));
        break;
      case Code::subtract:
        set(add<true>(left(), right(), width(), state.flags));
        break;
      case Code::count: {
        const Flags before = state.flags;
        set(add<false>(left(), right(), width(), state.flags));
        state.flags.bits = (state.flags.bits & ~Flags::kCarry) | (before.bits & Flags::kCarry);
        state.flags.known = (state.flags.known & ~Flags::kCarry) | (before.known & Flags::kCarry);
        break;
      }
      case Code::bit_and:
        set_bits(bit_and(left(), right()));
        break;
      case Code::bit_or:
        set_bits(bit_or(left(), right()));
        break;
      case Code::bit_xor:
        set_bits({left().bits ^ right().bits, left().known & right().known});
        break;
      case Code::set_if:
        set({state.flags.meets(op.detail), state.flags.decides(op.detail) ? kAllBits : ~1ULL});
        break;
      case Code::select_if:
        set(!state.flags.decides(op.detail)
                ? Value{left().bits, left().known & right().known & ~(left().bits ^ right().bits)}
            : state.flags.meets(op.detail) ? right()
                                           : left());
        break;
      case Code::forget:
        registers[op.target] = {};
        break;
      case Code::forget_flags:
        state.flags.known &= ~op.number;
        break;
      case Code::copy_string:
      case Code::fill_string:
        if (!run_string(op, state, memory, instruction())) return false;
        break;
      default:
        op.code >= Code::move_vector ? run_vector(op, block, state)
                                     : run_rare(op, state, left(), right());
    }
  }
  return true;
}

}  // namespace far::runahead
