#pragma once

#include <pthread.h>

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

/// malloc and mmap are not cancellation points, though some calls that attaching makes are.
class NoCancellation {
 public:
  NoCancellation() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(NoCancellation&&) = delete;
  ~NoCancellation() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace far::shim
