#include "client/store/io/tagger.h"

#include <cstring>

namespace far::store {

void Tagger::put(std::span<const std::byte* const> pages, std::span<const Slot> slots,
                 std::span<const Slot> tag_slots, KeyId key, Bytes line) {
  const std::size_t lines = kPageSize / line.count;
  tags_.assign(tag_slots.size() * kPageSize / kTagSize, {});
  for (std::size_t position = 0; position < pages.size(); ++position) {
    // Its program can still write to the page, and the tags must be of what is stored.
    alignas(64) std::array<std::byte, kPageSize> copy;
    std::memcpy(copy.data(), pages[position], kPageSize);
    writer_.add(buffer_.add(slots[position], copy.data(), key, Reading::by_line));
    codec_.sign(slots[position], copy.data(), line,
                std::span(tags_).subspan(position * lines, lines));
  }
  const auto* tag_page = reinterpret_cast<const std::byte*>(tags_.data());
  for (const Slot slot : tag_slots) {
    writer_.add(buffer_.add(slot, tag_page, KeyId::secret, Reading::by_line));
    tag_page += kPageSize;
  }
  // Last, so that a link never leads to tags that the daemon died before buffering.
  const std::size_t group = pages_for_each_tag_page(line);
  for (std::size_t position = 0; position < slots.size(); ++position) {
    const Slot slot = slots[position];
    slabs_.set_link(slot, TagLink::make(slot, tag_slots[position / group], position % group, line));
  }
  for (const Slot slot : tag_slots) slabs_.release(slot);
}

}  // namespace far::store
