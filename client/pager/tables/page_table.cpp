#include "client/pager/tables/page_table.h"

#include <algorithm>

namespace far {

const std::byte* zero_pages() {
  static const Mapping zeros = Mapping::anonymous(to_bytes(kChunkPages));
  return zeros.data();
}

void PageTable::recover(const ChunkRecord& record) {
  Chunk& chunk = add_chunk(record.first);
  for (std::size_t index = 0; index < record.slots.size(); ++index) {
    chunk.entries[index].slot.slot_ = record.slots[index];
    if (record.slots[index] != Slot::none) remote_ = slots_ += Pages{1};
  }
}

void PageTable::save() const {
  for (const auto& [first, chunk] : ordered_) mirror_.add_chunk(first);
  for_each_slot({PageNumber{}, kParkedSpace.end}, [&](PageNumber page, const PageEntry& entry) {
    mirror_.change_slot(page, Slot::none, entry.slot);
  });
}

PageTable::Chunk& PageTable::add_chunk(PageNumber first) {
  Chunk& chunk = *(ordered_[first] = std::make_unique<Chunk>());
  hashed_[first.index] = &chunk;
  return chunk;
}

PageTable::Chunk* PageTable::chunk_of(PageNumber page) const {
  const auto found = hashed_.find(page.rounded_down(kChunkPages).index);
  return found == hashed_.end() ? nullptr : found->second;
}

PageEntry* PageTable::find(PageNumber page) const {
  Chunk* chunk = chunk_of(page);
  return chunk == nullptr ? nullptr : &chunk->entries[page.index % kChunkPages.count];
}

bool PageTable::is_split(PageNumber page) const {
  const Chunk* chunk = chunk_of(page);
  return chunk != nullptr && chunk->split;
}

void PageTable::set_split(PageNumber page, bool split) {
  if (Chunk* chunk = chunk_of(page)) chunk->split = split;
}

std::span<PageEntry> PageTable::entries(PageRange range) {
  if (PageEntry* entry = find(range.first)) return {entry, range.size().count};
  const PageNumber first = range.first.rounded_down(kChunkPages);
  mirror_.add_chunk(first);
  return slice(add_chunk(first), range);
}

void PageTable::set_slot(PageNumber page, Slot slot) {
  PageEntry& entry = entries(only(page)).front();
  const Pages gained{slot != Slot::none ? 1U : 0U};
  const Pages lost{entry.slot != Slot::none ? 1U : 0U};
  slots_ += gained - lost;
  if (!entry.local()) remote_ += gained - lost;
  mirror_.change_slot(page, std::exchange(entry.slot.slot_, slot), slot);
}

void PageTable::trim(PageRange range) {
  auto at = ordered_.lower_bound(range.first.rounded_down(kChunkPages));
  while (at != ordered_.end() && at->first < range.end) {
    if (std::ranges::any_of(at->second->entries, &PageEntry::used)) {
      ++at;
      continue;
    }
    mirror_.remove_chunk(at->first);
    hashed_.erase(at->first.index);
    at = ordered_.erase(at);
  }
}

}  // namespace far
