#pragma once

#include <atomic>
#include <cstdint>

namespace far::shim {

enum class Stage : std::uint8_t {
  unstarted,
  starting,
  /// Mappings are remembered, but none is registered with fard yet.
  dormant,
  attaching,
  attached,
  /// Far memory is not to be had, and the program runs without it.
  local,
};

inline constinit std::atomic<Stage> stage = Stage::unstarted;

}  // namespace far::shim
