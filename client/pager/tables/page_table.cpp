#include "client/pager/tables/page_table.h"

#include <algorithm>

namespace far {
namespace {

Slot slot_in(Slot slot) { return slot; }
Slot slot_in(const PageEntry& entry) { return entry.slot; }

}  // namespace

const std::byte* zero_pages() {
  static const Mapping zeros = Mapping::anonymous(to_bytes(kChunkPages));
  return zeros.data();
}

template <typename Source>
Pages PageTable::hold(Entries& entries, const Source& source) const {
  Pages held;
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const Slot slot = entries[index].slot.slot_ = slot_in(source[index]);
    if (slot == Slot::none) continue;
    holding_.retain(slot);
    held += Pages{1};
  }
  return held;
}

Pages PageTable::count_borrowed(std::span<const PageEntry> entries) const {
  return Pages(std::ranges::count_if(entries, [&](const PageEntry& entry) {
    return entry.slot != Slot::none && holding_.is_borrowed(entry.slot);
  }));
}

void PageTable::recover(const ChunkRecord& record) {
  Entries& entries = add_chunk(record.first).entries;
  remote_ = slots_ += hold(entries, record.slots);
  borrowed_ += count_borrowed(entries);
}

void PageTable::recover_shared(const ChunkRecord& record, std::uint32_t number,
                               SharedChunks& known) {
  std::shared_ptr<SharedChunk>& chunk = known[number];
  if (!chunk) {
    chunk = std::make_unique<SharedChunk>();
    chunk->slots = hold(chunk->entries, record.slots);
    chunk->borrowed = count_borrowed(chunk->entries);
    chunk->record = mirror_.recover_shared(number);
  }
  add_shared(record.first, chunk);
}

void PageTable::inherit(const PageTable& parent) {
  for (const auto& [first, chunk] : parent.shared_) add_shared(first, chunk);
  for (const auto& [first, own] : parent.ordered_) {
    if (first >= kUserSpace.end) break;
    std::shared_ptr<SharedChunk> chunk = own->copy.lock();
    if (!chunk) {
      // Not make_shared, whose memory the parent's weak pointer would keep.
      own->copy = chunk = std::make_unique<SharedChunk>();
      chunk->slots = hold(chunk->entries, own->entries);
      if (parent.borrowed_ > Pages{}) chunk->borrowed = count_borrowed(chunk->entries);
    }
    add_shared(first, std::move(chunk));
  }
}

void PageTable::add_shared(PageNumber first, std::shared_ptr<SharedChunk> chunk) {
  remote_ = slots_ += chunk->slots;
  borrowed_ += chunk->borrowed;
  shared_[first] = std::move(chunk);
}

Mirror::Fill PageTable::slots_of(const SharedChunk& chunk) {
  return [&](std::span<Slot> slots) {
    std::ranges::transform(chunk.entries, slots.begin(), &PageEntry::slot);
  };
}

void PageTable::unshare(PageRange range) const {
  if (range.empty()) return;
  for (auto at = shared_.lower_bound(range.first.rounded_down(kChunkPages));
       at != shared_.end() && at->first < range.end; let_go(at++)) {
    Chunk& own = add_chunk(at->first);
    hold(own.entries, at->second->entries);
    own.copy = at->second;
    mirror_.unshare_chunk(at->first, slots_of(*at->second));
  }
}

void PageTable::drop_shared(PageRange range) {
  for (auto at = shared_.lower_bound(range.first);
       at != shared_.end() && at->first + kChunkPages <= range.end; let_go(at++)) {
    mirror_.remove_link(at->first, at->second->record);
    slots_ -= at->second->slots;
    remote_ -= at->second->slots;
    borrowed_ -= at->second->borrowed;
  }
}

// Not in a destructor, since a daemon that ends leaves its records and its slots to the next.
void PageTable::let_go(Shared::iterator place) const {
  if (place->second.use_count() == 1) {
    mirror_.remove_shared(place->second->record);
    for (const PageEntry& entry : place->second->entries) {
      if (entry.slot != Slot::none) holding_.release(entry.slot);
    }
  }
  shared_.erase(place);
}

void PageTable::save() const {
  for (const auto& [first, chunk] : shared_)
    mirror_.add_link(first, chunk->record, slots_of(*chunk));
  for (const auto& [first, chunk] : ordered_) {
    mirror_.add_chunk(first);
    for (std::size_t index = 0; index < chunk->entries.size(); ++index) {
      const Slot slot = chunk->entries[index].slot;
      if (slot != Slot::none) mirror_.change_slot(first + Pages{index}, Slot::none, slot);
    }
  }
}

PageTable::Chunk& PageTable::add_chunk(PageNumber first) const {
  Chunk& chunk = *(ordered_[first] = std::make_unique<Chunk>());
  hashed_[first.index] = &chunk;
  return chunk;
}

PageTable::Chunk* PageTable::chunk_of(PageNumber page) const {
  const PageNumber first = page.rounded_down(kChunkPages);
  const auto found = hashed_.find(first.index);
  if (found != hashed_.end()) return found->second;
  if (!shared_.contains(first)) return nullptr;
  unshare(only(page));
  return hashed_.at(first.index);
}

PageTable::Chunk& PageTable::ensure_chunk(PageNumber page) {
  if (Chunk* chunk = chunk_of(page)) return *chunk;
  mirror_.add_chunk(page.rounded_down(kChunkPages));
  return add_chunk(page.rounded_down(kChunkPages));
}

std::optional<PageNumber> PageTable::first_chunk_from(PageNumber page) const {
  std::optional<PageNumber> first;
  if (const auto own = ordered_.lower_bound(page); own != ordered_.end()) first = own->first;
  if (const auto shared = shared_.lower_bound(page); shared != shared_.end())
    first = std::min(first.value_or(shared->first), shared->first);
  return first;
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
  return slice(ensure_chunk(range.first).entries, range);
}

void PageTable::set_slot(PageNumber page, Slot slot) {
  Chunk& chunk = ensure_chunk(page);
  chunk.copy.reset();
  PageEntry& entry = chunk.entries[page.index % kChunkPages.count];
  const Pages gained{slot != Slot::none ? 1U : 0U};
  const Pages lost{entry.slot != Slot::none ? 1U : 0U};
  slots_ += gained - lost;
  if (!entry.local()) remote_ += gained - lost;
  if (borrowed_ > Pages{}) borrowed_ -= count_borrowed({&entry, 1});
  if (slot != Slot::none && holding_.is_borrowed(slot)) borrowed_ += Pages{1};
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
