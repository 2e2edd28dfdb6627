#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

/// What code from far-cc shares with the shim. Programs outlive releases, so a change to any layout
/// here needs a new kRuntimeSymbol. Older programs then find none, and run their native loops.
namespace far::loops {

/// Of the shim's Runtime. Compiled code refers to it weakly, and to nothing else.
inline constexpr const char* kRuntimeSymbol = "far_loops_1";

inline constexpr std::size_t kMostSites = 64;
inline constexpr std::size_t kMostInputs = 64;
inline constexpr std::size_t kLongestAccess = 2048;
/// Of a value that the scout starts from, or loads.
inline constexpr std::size_t kLongestValue = 16;
/// Each iteration takes one tick of its strip, or this many if it has loops inside.
inline constexpr std::int64_t kTicksOfOuterLoop = 8;
/// A range is worth a hint from this size on.
inline constexpr std::uint64_t kShortestHintedRange = 1U << 20U;

/// One load or store in a loop.
struct Site {
  enum class Walk : std::uint8_t {
    /// Always the same address. It goes by page.
    fixed,
    /// In order. It goes by pages, which the prefetcher fetches in long lines.
    scan,
    /// A constant stride that skips most bytes. No line is used twice.
    strided,
    /// By lines, unless it turns out to be a scan.
    irregular,
  };

  std::uint16_t size;
  Walk walk;
  bool is_store;
  /// The scout needs its value, and not only its line.
  bool is_followed;
};

/// A site may add `shift` to any address for which `address - first < room`, with no call.
struct Window {
  std::uint64_t first;
  std::uint64_t room;
  std::uint64_t shift;
};

/// The part of a thread's state that compiled code touches.
struct Run {
  /// If zero, the native loop is to take over.
  std::uint64_t is_awake;
  /// The scout returns when it has used these up.
  std::int64_t scout_ticks;
  alignas(kLongestValue) std::array<std::array<std::byte, kLongestValue>, kMostInputs> inputs;
  std::array<Window, kMostSites> windows;
};

/// Each nest of loops has one, in the program's data.
struct Loop {
  /// Runs on from the header with this number, and calls Runtime::look for each load.
  void (*scout)(Run* run, std::uint64_t header);
  const Site* sites;
  std::uint64_t site_count;
  /// The rest is the shim's, and starts as zeros. The loop stays native until the clock is past
  /// this.
  std::atomic<std::uint64_t> wake;
  std::atomic<std::int64_t> credit;
  std::atomic<std::uint64_t> rests;
};

/// No call throws, or changes errno.
struct Runtime {
  /// How many pages have left this process.
  const std::atomic<std::uint64_t>* clock;
  /// Until leave(), every access to memory must go through access() or a window.
  Run* (*enter)(Loop* loop);
  /// Makes the run's stores, and forgets its lines.
  void (*leave)(Run* run);
  /// Both of those, between two strips. `run` is null before the first.
  Run* (*turn)(Loop* loop, Run* run);
  /// Follows turn() and the filling of `inputs`. Fetches a strip's lines, and returns its ticks.
  std::int64_t (*plan)(Run* run, std::uint64_t header);
  /// Where the site is to access `address`. That holds until the next access after a store.
  std::uint64_t (*access)(Run* run, std::uint64_t site, std::uint64_t address);
  /// A copy of the bytes there, which may be old, or null. It never faults. Zero is no address.
  const void* (*look)(Run* run, std::uint64_t site, std::uint64_t address);
  /// The range is about to be written in full, and is not read before.
  void (*overwrite)(std::uint64_t address, std::uint64_t size);
  /// The range is about to be read in order.
  void (*scan)(std::uint64_t address, std::uint64_t size);
};

/// An ELF note, by which an object file asks for short lines in a job whose config is silent.
struct Note {
  std::uint32_t name_size = sizeof name;
  std::uint32_t body_size = sizeof line + sizeof ways;
  std::uint32_t type = 1;
  std::array<char, 4> name{'f', 'a', 'r', '\0'};
  std::uint32_t line = 0;
  std::uint32_t ways = 0;
};

}  // namespace far::loops
