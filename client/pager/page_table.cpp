#include "client/pager/page_table.h"

#include <algorithm>

namespace far {

void PageTable::recover(std::uint32_t index) {
  ChunkRecord& chunk = file_[index];
  ordered_[chunk.first] = index;
  hashed_[chunk.first.index] = &chunk;
}

ChunkRecord* PageTable::chunk_of(PageNumber page) const {
  const auto found = hashed_.find(page.rounded_down(kChunkPages).index);
  return found == hashed_.end() ? nullptr : found->second;
}

PageEntry* PageTable::find(PageNumber page) const {
  ChunkRecord* chunk = chunk_of(page);
  return chunk == nullptr ? nullptr : &chunk->entries[page.index % kChunkPages.count];
}

bool PageTable::is_split(PageNumber page) const {
  const ChunkRecord* chunk = chunk_of(page);
  return chunk != nullptr && chunk->split != 0;
}

void PageTable::set_split(PageNumber page, bool split) {
  if (ChunkRecord* chunk = chunk_of(page)) chunk->split = split ? 1 : 0;
}

std::span<PageEntry> PageTable::entries(PageRange range) {
  if (PageEntry* entry = find(range.first)) return {entry, range.size().count};
  const std::uint32_t index = file_.allocate();
  ChunkRecord& chunk = file_[index];
  chunk.first = range.first.rounded_down(kChunkPages);
  chunk.split = 0;
  order_stores();
  chunk.owner = owner_;
  recover(index);
  return slice(chunk, range);
}

void PageTable::trim(PageRange range) {
  auto at = ordered_.lower_bound(range.first.rounded_down(kChunkPages));
  while (at != ordered_.end() && at->first < range.end) {
    if (std::ranges::any_of(file_[at->second].entries, &PageEntry::used)) {
      ++at;
      continue;
    }
    file_.release(at->second);
    hashed_.erase(at->first.index);
    at = ordered_.erase(at);
  }
}

}  // namespace far
