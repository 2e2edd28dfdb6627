#include "runahead/machine/execute.h"

#include "runahead/machine/arithmetic.h"
#include "runahead/machine/rare_steps.h"

namespace far::runahead {
namespace {

using namespace arithmetic;
using Step = decltype(Op::run);

Halt go_on(const Op* op, State& state, Machine& machine) {
  return op[1].run(op + 1, state, machine);
}

Halt finish(const Op*, State&, Machine&) { return Halt::at_exit; }

Halt rare_step(const Op* op, State& state, Machine& machine) {
  machine.halted_at = op;
  const Halt halt = run_rare_step(*op, state, machine);
  return halt == Halt::at_exit ? go_on(op, state, machine) : halt;
}

/// What a function is made for. A `Size` of zero is any. With no right register, the second operand
/// is a constant, or an address has no index.
template <Code Kind, unsigned Size, bool HasRight>
struct Form {
  static unsigned size(const Op* op) { return Size == 0 ? op->size : Size; }
  static Value right(const Op* op, const State& state) {
    return HasRight ? Value{state.registers[op->right].bits + op->number,
                            state.registers[op->right].known}
                    : Value::of(op->number);
  }
  static Value address(const Op* op, const State& state) {
    if (Kind == Code::push || Kind == Code::pop) {
      return {state.registers[rsp].bits - (Kind == Code::push ? 8 : 0), state.registers[rsp].known};
    }
    const Value base = state.registers[op->left];
    const Value index = HasRight ? state.registers[op->right] : Value::of(0);
    return {base.bits + (index.bits << op->detail) + op->number, base.known & index.known};
  }

  static Value result(const Op* op, State& state) {
    const Width width(size(op));
    const Value left = state.registers[op->left];
    const Value other = right(op, state);
    Flags flags = state.flags;
    Value value;
    switch (Kind) {
      case Code::address:
        return {address(op, state).bits, below_unknown(address(op, state).known)};
      case Code::move:
        return other;
      case Code::zero_extend:
        return bit_and(other, Value::of(Width(op->detail).mask));
      case Code::sign_extend:
        return {static_cast<std::uint64_t>(Width(op->detail).sign_extend(other.bits)),
                static_cast<std::uint64_t>(Width(op->detail).sign_extend(other.known))};
      case Code::add:
      case Code::subtract:
        return add<Kind == Code::subtract>(left, other, width, state.flags);
      case Code::count:
        value = add<false>(left, other, width, state.flags);
        state.flags.bits = (state.flags.bits & ~Flags::kCarry) | (flags.bits & Flags::kCarry);
        state.flags.known = (state.flags.known & ~Flags::kCarry) | (flags.known & Flags::kCarry);
        return value;
      case Code::multiply:
        value = multiply(left, other, width, flags);
        if (op->sets_flags) state.flags = flags;
        return value;
      case Code::set_if:
        return {flags.meets(op->detail), flags.decides(op->detail) ? kAllBits : ~1ULL};
      case Code::select_if:
        if (flags.decides(op->detail)) return flags.meets(op->detail) ? other : left;
        return {left.bits, left.known & other.known & ~(left.bits ^ other.bits)};
      case Code::bit_and:
      case Code::bit_or:
      case Code::bit_xor:
        value = Kind == Code::bit_and  ? bit_and(left, other)
                : Kind == Code::bit_or ? bit_or(left, other)
                                       : Value{left.bits ^ other.bits, left.known & other.known};
        if (op->sets_flags) state.flags = flags_of_bits(value, width);
        return value;
      default:
        value = shift(Kind, left, {}, other, width, flags);
        if (op->sets_flags) state.flags = flags;
        return value;
    }
  }

  [[gnu::flatten]] static Halt compute(const Op* op, State& state, Machine& machine) {
    put(state.registers[op->target], result(op, state), Width(size(op)));
    return go_on(op, state, machine);
  }

  static Halt finish_load(const Op* op, State& state, Machine& machine, Value value) {
    if (Kind == Code::pop) {
      state.registers[rsp] = {state.registers[rsp].bits + 8,
                              below_unknown(state.registers[rsp].known)};
    } else if (machine.last_values != nullptr) {
      value = machine.last_values->complete(machine.block.start + op->offset, value);
    }
    state.registers[op->target] = value;
    return go_on(op, state, machine);
  }
  [[gnu::noinline]] static Halt load_slowly(const Op* op, State& state, Machine& machine) {
    const Value place = address(op, state);
    const Value value = place.is_known() ? machine.memory.load(place.bits, size(op),
                                                               machine.block.start + op->offset)
                                         : Value{0, ~Width(size(op)).mask};
    if (value.is_known() || machine.memory.misses().empty())
      return finish_load(op, state, machine, value);
    return machine.halted_at = op, Halt::at_miss;
  }
  [[gnu::flatten]] static Halt load(const Op* op, State& state, Machine& machine) {
    const Value place = address(op, state);
    Value value;
    if (!place.is_known() || !machine.memory.load_quickly(place.bits, size(op), value))
      return load_slowly(op, state, machine);
    return finish_load(op, state, machine, value);
  }

  static Value stored(const Op* op, const State& state) {
    return Kind == Code::push ? right(op, state) : state.registers[op->target];
  }
  static Halt finish_store(const Op* op, State& state, Machine& machine) {
    if (Kind == Code::push)
      state.registers[rsp] = {state.registers[rsp].bits - 8,
                              below_unknown(state.registers[rsp].known)};
    return go_on(op, state, machine);
  }
  [[gnu::noinline]] static Halt store_slowly(const Op* op, State& state, Machine& machine) {
    if (const Value place = address(op, state); place.is_known()) {
      machine.memory.store(place.bits, size(op), stored(op, state),
                           machine.block.start + op->offset);
    }
    return finish_store(op, state, machine);
  }
  [[gnu::flatten]] static Halt store(const Op* op, State& state, Machine& machine) {
    const Value place = address(op, state);
    if (!place.is_known() || !machine.memory.store_quickly(place.bits, size(op), stored(op, state)))
      return store_slowly(op, state, machine);
    return finish_store(op, state, machine);
  }

  static constexpr Step step() {
    if constexpr (Kind == Code::load || Kind == Code::pop) {
      return load;
    } else if constexpr (Kind == Code::store || Kind == Code::push) {
      return store;
    } else {
      return compute;
    }
  }
};

template <Code Kind, unsigned Size>
Step step_of(const Op& op) {
  return op.right == always_zero ? Form<Kind, Size, false>::step() : Form<Kind, Size, true>::step();
}

template <Code... Kinds>
Step step_among(const Op& op) {
  Step step = rare_step;
  ((step = op.code != Kinds ? step
           : op.size == 8   ? step_of<Kinds, 8>(op)
           : op.size == 4   ? step_of<Kinds, 4>(op)
                            : step_of<Kinds, 0>(op)),
   ...);
  return step;
}

}  // namespace

void link(Block& block) {
  using enum Code;
  for (Op& op : block.ops) {
    op.run =
        step_among<address, load, store, push, pop, move, zero_extend, sign_extend, Code::add,
                   subtract, count, Code::bit_and, Code::bit_or, bit_xor, shift_left, shift_right,
                   shift_signed, rotate_left, rotate_right, Code::multiply, set_if, select_if>(op);
  }
  block.ops.push_back({.run = finish});
  block.ops.shrink_to_fit();
}

}  // namespace far::runahead
