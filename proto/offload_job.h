#pragma once

#include "proto/offload_slices.h"

/// What a host sends to Node.Run as bytes, and what the node shares with its sandbox.
namespace far::offload {

inline constexpr std::uint32_t kJobVersion = 1;
inline constexpr std::size_t kMostSlices = 8192;
/// For the outcomes of one run.
inline constexpr Bytes kMostOutput = mib(3);

/// The sandbox has nothing mapped but this range and a call's pages, and a program that offloads
/// keeps the range empty. So a pointer that the program could follow leads to its page, or nowhere.
inline constexpr PageRange kSandboxRange = PageRange::covering(0x2f00'0000'0000, mib(64));

struct Job {
  std::uint32_t version = kJobVersion;
  /// The thread's rounding mode, and how it treats tiny numbers.
  std::uint32_t mxcsr = 0;
  Shape shape;
  Values values{};
  Values steps{};
};

/// One page of a call.
struct StoredPage {
  static constexpr std::uint16_t kZeros = 0xffff;

  PageNumber page;
  std::uint64_t nonce = 0;
  std::array<std::uint8_t, 16> tag{};
  std::uint32_t offset = 0;
  /// Places in the request's lists.
  std::uint16_t slab = kZeros;
  std::uint16_t key = 0;
};

/// Where a range starts in the file of pages, of which `used` are taken. A long one lies as it does
/// in the program, so that huge pages can map it.
constexpr Pages place_in_file(PageRange range, Pages used) {
  if (range.size() < kChunkPages * 2) return used;
  return used + Pages{(range.first.index - used.count) % kChunkPages.count};
}

/// The content of the sandbox's descriptor 3. Descriptor 4 is the file of pages.
struct Desk {
  static constexpr std::size_t kMostRanges = 16384;

  std::array<std::byte, kLargestImage> image;
  Job job;
  std::uint64_t parent;
  std::uint64_t range_count;
  std::uint64_t slice_count;
  std::uint64_t output_size;
  std::array<PageRange, kMostRanges> ranges;
  std::array<Slice, kMostSlices> slices;
  std::array<std::byte, kMostOutput.count> output;
};

/// The sandbox's exit status.
enum class Ending : std::uint8_t { done = 0, no_sandbox = 100, no_mapping, too_much_output };

}  // namespace far::offload
