#pragma once

#include "runahead/machine/memory.h"

namespace far::runahead {

/// A point of a walk to come back to: the registers, and the nearest part of the stack. The rest
/// of memory stays as the walk leaves it.
class Snapshot {
 public:
  /// `state` has a known stack pointer. Both this and restore() empty the memory's misses.
  Snapshot(const State& state, Memory& memory) : state_(state) {
    memory.read(stack_start(), kStackSize, stack_.data(), known_.data(), 0);
    memory.misses().clear();
  }

  void restore(State& state, Memory& memory) const {
    state = state_;
    memory.write(stack_start(), kStackSize, stack_.data(), known_.data(), 0);
    memory.misses().clear();
  }

 private:
  static constexpr std::size_t kStackSize = 768;
  static constexpr std::uint64_t kRedZone = 128;

  std::uint64_t stack_start() const { return state_.registers[rsp].bits - kRedZone; }

  State state_;
  std::array<std::uint8_t, kStackSize> stack_;
  std::array<std::uint8_t, kStackSize> known_;
};

}  // namespace far::runahead
