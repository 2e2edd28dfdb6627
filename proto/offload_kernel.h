#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

/// What code from far-cc shares with the shim, and with a node, to offload a loop. Programs outlive
/// releases, so a change to any layout here needs a new kRuntimeSymbol.
///
/// A *kernel* is a copy of a loop that starts from given values, and changes no memory. Just before
/// the loop, the program asks the shim to advance the loop's state with it. The loop itself then
/// runs whatever is left, which is at least its last iteration.
namespace far::offload {

/// Of the shim's Runtime. Compiled code refers to it weakly.
inline constexpr const char* kRuntimeSymbol = "far_offload_1";

inline constexpr std::size_t kMostValues = 32;
inline constexpr std::size_t kMostStreams = 16;
inline constexpr std::size_t kLargestImage = 32 * 1024UL;
inline constexpr std::size_t kLongestStore = 256;
/// A scan of less stays in the program.
inline constexpr std::uint64_t kShortestScan = 4U << 20U;

/// The state, which the loop carries from one iteration to the next, and then its other inputs.
using Values = std::array<std::uint64_t, kMostValues>;

/// What becomes of one value of the state.
enum class Role : std::uint8_t {
  /// Anything, so the iterations must run in order.
  carried,
  /// It gains a fixed step.
  induction,
  // The rest are reductions, whose parts can be worked out in any order.
  sum,
  exclusive_or,
  all_bits,
  any_bits,
  signed_min,
  signed_max,
  unsigned_min,
  unsigned_max,
};

struct Shape {
  static constexpr std::uint8_t kNoCounter = 0xff;

  std::uint32_t state_count = 0;
  /// Zero in a *walk*, which may read anywhere, and stores nothing. The other kind is a *scan*.
  std::uint32_t stream_count = 0;
  /// Of the instructions in the image: 1 to 4, as the x86-64 psABI counts.
  std::uint32_t cpu_level = 1;
  std::uint32_t entry = 0;
  /// The most that one iteration adds to a Log.
  std::uint32_t most_logged = 0;
  /// In a filter: the sum that says where every store goes, in steps of so many bytes.
  std::uint32_t counter = kNoCounter;
  std::uint64_t counter_stride = 0;
  /// Not zero in a scan that is a search.
  std::uint64_t may_end_early = 0;
  std::array<Role, kMostValues> roles{};
  std::array<std::uint8_t, kMostValues> bits{};
};

/// Takes a kernel's stores.
struct Log {
  /// Where to write the bytes that are meant for `address`.
  std::byte* (*place)(Log* log, std::uint64_t address, std::uint64_t size);
};

/// Runs `count` iterations, or stops before the first that would leave the loop. Returns how many
/// it ran, and leaves the state as the next one needs it.
using Body = std::uint64_t (*)(Values* values, std::uint64_t count, Log* log);

/// Each loop has one, in the program's data.
struct Kernel {
  Body body;
  /// The same code for a node. It runs at any address, and refers to nothing outside itself.
  const std::byte* image;
  std::uint64_t image_size;
  Shape shape;
  /// The rest is the shim's, and starts as zeros.
  std::array<std::atomic<std::uint64_t>, 12> notes;
};

/// Iteration N reads `size` bytes at first + N * step. With no step, it was read before the loop.
struct Stream {
  std::uint64_t first;
  std::int64_t step;
  std::uint64_t size;
};

struct Call {
  Values values;
  /// For each induction.
  Values steps;
  /// Of a scan: the iterations before its last, unless it ends early.
  std::uint64_t count;
  std::array<Stream, kMostStreams> streams;
};

struct Runtime {
  /// Not zero if the job has a section with `offload = true`.
  const std::atomic<std::uint64_t>* is_on;
  /// Runs any number of the iterations, makes their stores, and updates the state. It never throws,
  /// or changes errno.
  void (*advance)(Kernel* kernel, Call* call);
};

}  // namespace far::offload
