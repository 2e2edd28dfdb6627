#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>

#include "base/units.h"
#include "proto/shim_messages.h"

/// What a process shares with fard for short lines. It follows the Channel in the same file, if the
/// job has a section with such lines. fard alone fills the caches, and the program's threads read
/// them with no lock. A cache holds only copies, so it can be dropped at any time.
namespace far::shim {

/// One batch of rows that a thread hands to fard.
struct RowBox {
  static constexpr std::size_t kMostPieces = 1024;
  static constexpr std::size_t kMostBytes = kib(128).count;

  /// A futex. `awaited` is `posted` with a thread asleep on it.
  enum State : std::uint32_t { idle = 0, filling, posted, awaited, done };
  enum class Kind : std::uint32_t { gather = 1, scatter, prefetch };
  /// The part of a row that lies in one line. That of a scatter need only lie in one page.
  struct Piece {
    std::uint64_t address;
    std::uint64_t length;
  };

  bool is_refused(std::size_t piece) const { return (refused[piece / 64] >> piece % 64 & 1U) != 0; }

  alignas(64) std::atomic<std::uint32_t> state;
  Kind kind;
  std::uint32_t count;
  /// The shim's own: the first address of the call that a prefetch is part of.
  std::atomic<std::uint64_t> batch;
  /// The pieces that fard has left to a plain load or store.
  std::array<std::uint64_t, kMostPieces / 64> refused;
  std::array<Piece, kMostPieces> pieces;
  /// The shim's own: where each piece of a gather goes.
  std::array<std::byte*, kMostPieces> places;
  /// The pieces' bytes, one after another.
  alignas(64) std::array<std::byte, kMostBytes> data;
};

/// Where one section's cache lies. It has sets of `ways` frames, and a tag and a Heat for each.
struct LineGeometry {
  std::uint32_t line_shift = 0;
  std::uint32_t ways = 0;
  std::uint64_t most_sets = 0;
  /// From the start of the LineArea.
  std::uint64_t frames = 0;
  std::uint64_t tags = 0;
  std::uint64_t heats = 0;

  struct Extent {
    std::uint64_t offset;
    std::uint64_t length;
  };
  /// The memory of so many sets, in whole pages.
  std::array<Extent, 3> extents_of(std::uint64_t sets) const {
    const auto whole = [&](std::uint64_t each) {
      return to_bytes(to_pages(Bytes{sets * ways * each})).count;
    };
    return {{{frames, whole(1ULL << line_shift)},
             {tags, whole(sizeof(std::uint64_t))},
             {heats, whole(1)}}};
  }
};

struct alignas(64) LineCacheHead {
  LineGeometry geometry;
  std::atomic<std::uint32_t> sets;
  /// Changes before a tag can be repeated, before frames go, and once `may_lag` is set. A reader
  /// compares it afterwards.
  std::atomic<std::uint32_t> epoch;
  /// It has held a line of a mapping that the program made itself. A raw call may unmap that, and
  /// the kernel give out its address again, before fard hears of it. So a gather must ask fard.
  std::atomic<std::uint32_t> may_lag;
  /// A cache grows only into memory that the program has faulted in, so that its cgroup pays. fard
  /// puts a new number above the count of sets that it wants, and the shim echoes that when done.
  std::atomic<std::uint64_t> growth_asked;
  std::atomic<std::uint64_t> growth_done;
};

struct LineArea {
  /// The first are for prefetches, which nobody waits for and fard frees.
  static constexpr std::size_t kPrefetchBoxes = 32;
  static constexpr std::size_t kBoxes = 64;

  /// For a page of a section with short lines that is local, or on its way in.
  static constexpr std::uint8_t kLocal = 255;

  /// One more than the section of a page that is away, kLocal, or zero for any other memory. It
  /// only says what to try first, so it may be out of date, and pages far apart may share a place.
  std::atomic<std::uint8_t>& section_of(PageNumber page) {
    return sections[page.index % sections.size()];
  }
  /// Returns whether fard has to be nudged.
  bool post(RowBox& box) {
    box.state.store(RowBox::posted, std::memory_order_release);
    asked.fetch_or(1ULL << static_cast<std::size_t>(&box - boxes.data()));
    return watched.load() == 0;
  }

  /// A bit for each box that fard has yet to hear of.
  alignas(64) std::atomic<std::uint64_t> asked;
  /// fard looks at `asked` again before it sleeps.
  std::atomic<std::uint32_t> watched;
  std::array<LineCacheHead, kMostSections> caches;
  std::array<RowBox, kBoxes> boxes;
  std::array<std::atomic<std::uint8_t>, to_pages(gib(256)).count> sections;
};

constexpr std::size_t in_whole_chunks(std::size_t size) {
  return (size + kChunkSize - 1) / kChunkSize * kChunkSize;
}

/// What replacement knows of a line. Both sides write it with no care for races.
struct Heat {
  static constexpr std::uint8_t kUses = 3;
  /// It was prefetched, and the gather that it is meant for has yet to come.
  static constexpr std::uint8_t kAwaited = 4;
  /// The bits above count the lines that have entered its set since.
  static constexpr std::uint8_t kAgeStep = 16;
  static constexpr std::uint8_t kOldest = 15 * kAgeStep;

  static std::uint8_t after_gather(std::uint8_t heat) {
    if ((heat & kAwaited) != 0) return heat - kAwaited;
    return (heat & kUses) == kUses ? heat : heat + 1;
  }
  static std::uint8_t after_last_use(std::uint8_t) { return kOldest; }
  static std::uint8_t after_prefetch(std::uint8_t heat) {
    return (heat & kUses) == kUses || (heat & kAwaited) != 0 ? heat : heat + 1 + kAwaited;
  }
};

/// One cache, as both sides look things up in it.
class LineSets {
 public:
  /// A tag is a line's key above a count of fills, or zero. The count tells a reader that a frame
  /// has been refilled meanwhile, even with the same line.
  static constexpr unsigned kFillBits = 22;
  /// Beyond this a key would not fit.
  static constexpr std::uint64_t kAddressLimit = kShortestLine.count << (64 - kFillBits);
  /// Their tags fill one line of the CPU's cache, and more ways hardly raise the share of hits.
  static constexpr std::uint32_t kUsualWays = 8;
  static constexpr std::uint64_t kNoFrame = UINT64_MAX;

  LineSets() = default;
  LineSets(LineArea& area, const LineGeometry& geometry, std::uint64_t sets)
      : frames_(reinterpret_cast<std::byte*>(&area) + geometry.frames),
        tags_(reinterpret_cast<std::atomic<std::uint64_t>*>(frames_ - geometry.frames +
                                                            geometry.tags)),
        heats_(reinterpret_cast<std::atomic<std::uint8_t>*>(frames_ - geometry.frames +
                                                            geometry.heats)),
        sets_(sets),
        mask_(std::bit_ceil(sets) - 1),
        line_shift_(geometry.line_shift),
        ways_(geometry.ways) {}

  std::uint64_t sets() const { return sets_; }
  std::uint32_t ways() const { return ways_; }
  std::uint64_t line() const { return 1ULL << line_shift_; }
  std::uint64_t key_of(std::uint64_t address) const { return address >> line_shift_; }
  std::uint64_t offset_of(std::uint64_t address) const { return address & (line() - 1); }

  /// Linear hashing: one more set takes lines from only one other, so the cache grows in small
  /// steps and keeps what it has. A page's lines are in adjacent sets. There must be some.
  std::uint64_t set_of(std::uint64_t key) const {
    constexpr std::uint64_t kMix = 0xd6e8feb86659fd93;
    const std::uint64_t mixed = (key << line_shift_) / kPageSize * kMix;
    const std::uint64_t set = (key + ((mixed ^ mixed >> 32U) * kMix >> 32U)) & mask_;
    return set < sets_ ? set : set & mask_ >> 1U;
  }
  std::uint64_t first_frame_of(std::uint64_t key) const { return set_of(key) * ways_; }
  std::uint64_t find(std::uint64_t first_frame, std::uint64_t key) const {
    std::uint64_t found = kNoFrame;
    for (std::uint64_t frame = first_frame; frame < first_frame + ways_; ++frame) {
      found = tags_[frame].load(std::memory_order_relaxed) >> kFillBits == key ? frame : found;
    }
    return found;
  }
  /// Returns false, and leaves garbage, unless the frame had that line throughout.
  bool read(std::uint64_t frame, std::uint64_t address, std::size_t length, std::byte* out) const {
    const std::uint64_t before = tags_[frame].load(std::memory_order_acquire);
    std::memcpy(out, bytes(frame) + offset_of(address), length);
    std::atomic_thread_fence(std::memory_order_acquire);
    return before >> kFillBits == key_of(address) &&
           tags_[frame].load(std::memory_order_relaxed) == before;
  }
  /// It writes only what changes, so threads do not fight over the hottest lines.
  void warm(std::uint64_t frame, std::uint8_t (*after_use)(std::uint8_t)) const {
    const std::uint8_t before = heats_[frame].load(std::memory_order_relaxed);
    if (const std::uint8_t after = after_use(before); after != before)
      heats_[frame].store(after, std::memory_order_relaxed);
  }
  void prefetch_set(std::uint64_t first_frame) const {
    __builtin_prefetch(&tags_[first_frame]);
    __builtin_prefetch(&heats_[first_frame]);
  }

  std::byte* bytes(std::uint64_t frame) const { return frames_ + (frame << line_shift_); }
  std::atomic<std::uint64_t>& tag(std::uint64_t frame) const { return tags_[frame]; }
  std::atomic<std::uint8_t>& heat(std::uint64_t frame) const { return heats_[frame]; }

 private:
  std::byte* frames_ = nullptr;
  std::atomic<std::uint64_t>* tags_ = nullptr;
  std::atomic<std::uint8_t>* heats_ = nullptr;
  std::uint64_t sets_ = 0;
  std::uint64_t mask_ = 0;
  std::uint32_t line_shift_ = 0;
  std::uint32_t ways_ = 0;
};

}  // namespace far::shim
