#pragma once

#include <array>
#include <cstdint>

#include "base/units.h"
#include "proto/shim_messages.h"

/// What fard says to far-runahead, which it starts from its own folder. Each message is one of
/// these structures, whole, in one packet.
namespace far::runahead {

/// Tells the two programs of different builds apart, as during an upgrade.
inline constexpr std::uint32_t kVersion = 1;

/// From fard to the broker. It carries a pidfd of the process, and a socket for the Outcome.
struct Order {
  enum class Kind : std::uint32_t {
    /// Start an interpreter of the process, which then serves that socket.
    interpret = 1,
    /// Open a perf event that samples the page faults of `thread`.
    sample,
  };

  std::uint32_t version = kVersion;
  Kind kind{};
  /// As the process itself numbers it.
  std::uint64_t thread = 0;
  /// The inode of the process's Channel, which proves that it is still the program that attached.
  std::uint64_t channel = 0;
};

/// For `sample`, it carries the event.
struct Outcome {
  /// Of the thread. libc keeps it a little above the thread pointer, which no sample shows.
  std::uint64_t robust_list = 0;
  /// Empty if it worked.
  shim::Text<255> problem;
};

/// A thread at the instruction that faulted.
struct Registers {
  /// In the order of their encodings.
  std::array<std::uint64_t, 16> general{};
  std::uint64_t instruction = 0;
  std::uint64_t flags = 0;
  std::uint64_t robust_list = 0;
};

/// From fard to an interpreter: look ahead from here.
struct Request {
  std::uint32_t run = 0;
  std::uint32_t most_pages = 0;
  /// A step takes a few nanoseconds, and an instruction has one or two.
  std::uint64_t most_steps = 0;
  Registers registers;
};

/// A page that an instruction touched, and that is not there.
struct Miss {
  PageNumber page;
  std::uint64_t instruction = 0;
};

/// Some of a run's misses, in order. The program can make an interpreter say anything.
struct Findings {
  std::uint32_t run = 0;
  std::uint16_t count = 0;
  std::uint16_t is_last = 0;
  std::array<Miss, 32> misses{};
};

}  // namespace far::runahead
