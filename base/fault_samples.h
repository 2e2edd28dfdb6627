#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/mapping.h"

namespace far {

/// The registers of one thread at its latest page fault in user mode, from a perf event.
class FaultSamples {
 public:
  struct Sample {
    std::uint64_t address = 0;
    /// In the order of their encodings.
    std::array<std::uint64_t, 16> general{};
    std::uint64_t instruction = 0;
    std::uint64_t flags = 0;
  };

  /// The event ends if the thread calls exec. Zero is the calling thread.
  static Result<Fd> open_event(pid_t thread);
  /// The event then lasts as long as this does. Throws Error.
  explicit FaultSamples(const Fd& event);

  std::optional<Sample> latest() const;

 private:
  Mapping ring_;
};

}  // namespace far
