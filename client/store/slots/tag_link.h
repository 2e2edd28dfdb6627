#pragma once

#include <bit>
#include <cstdint>

#include "client/store/page_store.h"

namespace far::store {

inline constexpr std::size_t kTagSize = PageStore::kLineTag.count;

constexpr bool is_short_line(Bytes line) {
  return std::has_single_bit(line.count) && line >= kShortestLine && line.count < kPageSize;
}
constexpr std::size_t pages_for_each_tag_page(Bytes line) { return line.count / kTagSize; }

/// Where the tags of one slot's lines are. All zeros means that it has none.
struct alignas(8) TagLink {
  /// For the page at `place` among those that share `tag_slot`.
  static TagLink make(Slot slot, Slot tag_slot, std::size_t place, Bytes line) {
    TagLink link{.tag_slot = tag_slot,
                 .place = static_cast<std::uint8_t>(place),
                 .line_bits = static_cast<std::uint8_t>(std::countr_zero(line.count))};
    link.check = link.check_for(slot);
    return link;
  }

  Bytes line() const { return Bytes{std::uint64_t{1} << line_bits}; }
  /// Where in the tag page the tag of the line at `offset` is.
  std::uint32_t tag_offset(std::uint32_t offset) const {
    return static_cast<std::uint32_t>(((place * kPageSize + offset) >> line_bits) * kTagSize);
  }
  /// Whether make() could have given it.
  bool is_sound(Slot slot) const {
    return check == check_for(slot) && tag_slot != slot && line_bits < 64 &&
           is_short_line(line()) && place < pages_for_each_tag_page(line());
  }
  std::uint16_t check_for(Slot slot) const {
    constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
    const std::uint64_t fields =
        static_cast<std::uint64_t>(tag_slot) << 16U | std::uint64_t{place} << 8U | line_bits;
    return static_cast<std::uint16_t>((fields * kOdd ^ static_cast<std::uint64_t>(slot)) * kOdd >>
                                      48U);
  }

  /// In the same slab.
  Slot tag_slot;
  std::uint8_t place;
  std::uint8_t line_bits;
  std::uint16_t check;
};

}  // namespace far::store
