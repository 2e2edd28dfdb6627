#pragma once

#include "runahead/machine/state.h"

namespace far::runahead {

/// What some loads have given every time lately. A record that is missing mostly has the length,
/// the flags and the type of those before it, and with those known the code that handles it stays
/// on its usual way.
class LastValues {
 public:
  /// Learns from a value that is known, and may give a guess for one that is not.
  Value complete(std::uint64_t instruction, Value value) {
    Load& load = loads_[instruction % loads_.size()];
    const auto tag = static_cast<std::uint32_t>(instruction);
    if (value.is_known()) {
      const bool is_same = load.tag == tag && load.bits == value.bits;
      load = {value.bits, tag, is_same ? load.repeats + 1 : 0};
      return value;
    }
    return load.tag == tag && load.repeats >= kFewestRepeats ? Value::of(load.bits) : value;
  }

 private:
  static constexpr std::uint32_t kFewestRepeats = 6;

  struct Load {
    std::uint64_t bits = 0;
    std::uint32_t tag = 0;
    std::uint32_t repeats = 0;
  };

  std::array<Load, 16384> loads_{};
};

}  // namespace far::runahead
