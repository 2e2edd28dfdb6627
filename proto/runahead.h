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

/// From fard to the broker. It carries a pidfd of the process, a socket for the Outcome and, for
/// `interpret`, the memory of a PresenceTable.
struct Order {
  enum class Kind : std::uint32_t {
    /// Start an interpreter of the process, which then serves that socket.
    interpret = 1,
    /// Open a perf event that samples the page faults of `thread`.
    sample,
  };

  std::uint32_t version = kVersion;
  Kind kind{};
  /// A live thread, as the process itself numbers it.
  std::uint64_t thread = 0;
  /// The inode of the process's Channel, which proves that it is still the program that attached.
  std::uint64_t channel = 0;
};

/// For `sample`, it carries the event. `interpret` has two: one with a pidfd of the interpreter,
/// and one from inside its sandbox.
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

inline constexpr std::size_t kMostRuns = 8;

/// From fard to an interpreter: one pass of a run.
struct Request {
  std::uint32_t run = 0;
  /// The first starts from `registers`. Each later one goes on from the loads whose pages have
  /// come.
  std::uint32_t pass = 0;
  std::uint32_t most_pages = 0;
  /// A step takes some nanoseconds, and an instruction has one or two.
  std::uint64_t most_steps = 0;
  Registers registers;
};

struct Ending {
  /// Another pass is likely to find more.
  std::uint8_t leads_on = 0;
  /// The pass met a limit, and not a point beyond which nothing can be foreseen.
  std::uint8_t was_cut_short = 0;
  /// By the run so far, missing or not.
  std::uint16_t pages_touched = 0;
};

/// Some of the pages that a pass finds missing, in order. The program can make an interpreter say
/// anything.
struct Findings {
  std::uint32_t run = 0;
  std::uint8_t count = 0;
  std::uint8_t is_last = 0;
  /// In the last.
  Ending ending;
  std::array<PageNumber, 32> pages{};
};

}  // namespace far::runahead
