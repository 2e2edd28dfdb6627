#pragma once

#include <span>

#include "base/touch.h"
#include "client/pager/layout/address_space.h"
#include "client/pager/tables/records.h"
#include "policies/config_types.h"
#include "proto/shim_lines.h"

namespace far {

inline std::uint32_t ways_of(const ShortLines& lines) {
  return lines.ways == 0 ? shim::LineSets::kUsualWays : lines.ways;
}

/// fard's side of one section's cache in one process. The program can write all of that memory, so
/// no place or size is ever taken from it: it can spoil only what it reads itself.
class ShortLineCache {
 public:
  /// Takes `room` bytes of the area from `offset` on, and empties what an earlier daemon left
  /// there.
  ShortLineCache(AddressSpace& space, std::size_t section, const SectionConfig& config,
                 std::uint64_t offset, std::uint64_t room);

  Bytes line() const { return Bytes{sets_.line()}; }
  std::uint64_t sets() const { return sets_.sets(); }
  std::uint64_t most_sets() const { return geometry_.most_sets; }
  Bytes set_size() const { return line() * geometry_.ways; }
  Pages size_of(std::uint64_t sets) const;
  /// Whether it has lost lines for lack of room since it last grew, and is not mostly empty.
  bool is_cramped() const {
    return sets() == 0 || (has_displaced_ && fills_ - dropped_ >= sets() * sets_.ways() / 8);
  }

  /// Has the shim fault in the memory for so many sets.
  void ask_to_grow(std::uint64_t sets);
  /// Returns false while it has yet to.
  bool try_to_grow();
  void shrink(std::uint64_t sets);

  void touch_set(std::uint64_t address) const {
    if (sets() == 0) return;
    const std::uint64_t first_frame = sets_.first_frame_of(sets_.key_of(address));
    touch(reinterpret_cast<const std::uint8_t&>(sets_.tag(first_frame)));
    touch(reinterpret_cast<const std::uint8_t&>(sets_.heat(first_frame)));
  }
  /// Where the cache has the byte at `address`, or null.
  std::byte* find(std::uint64_t address) const;
  /// The same for a gather, which counts as a use.
  const std::byte* use(std::uint64_t address) const;

  // A whole line goes in by two calls, so that the CPU can fetch its frame in between. The cache
  // must not change its size meanwhile.
  /// Empties a frame for it, unless it is here. One that `is_awaited` was prefetched.
  std::uint64_t make_room(std::uint64_t address, RegionTraits traits, bool is_awaited);
  void insert(std::uint64_t frame, std::uint64_t address, const std::byte* bytes);
  void drop(PageNumber page);

 private:
  enum class Policy : std::uint8_t { fifo, clock, s3_fifo };

  std::uint64_t choose_frame(std::uint64_t first_frame);
  void fill(std::uint64_t frame, std::uint64_t key, const std::byte* bytes);
  void split_into(std::uint64_t set);
  void publish(std::uint64_t sets);

  AddressSpace& space_;
  shim::LineArea& area_;
  shim::LineCacheHead& head_;
  shim::LineGeometry geometry_;
  shim::LineSets sets_;
  Policy policy_;
  std::uint64_t growth_asked_ = 0;
  std::uint64_t fills_ = 0;
  std::uint64_t dropped_ = 0;
  bool has_displaced_ = false;
};

}  // namespace far
