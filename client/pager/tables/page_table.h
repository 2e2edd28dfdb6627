#pragma once

#include <map>
#include <memory>
#include <span>
#include <unordered_map>

#include "client/pager/tables/mirror.h"
#include "policies/line_cache.h"
#include "policies/prefetch/plan.h"

namespace far {

using TransferId = std::uint32_t;

/// Anyone may read it, but only its table can change it, and tells the Mirror.
class EntrySlot {
 public:
  EntrySlot() = default;
  EntrySlot(const EntrySlot&) = default;
  EntrySlot& operator=(const EntrySlot&) = delete;
  operator Slot() const { return slot_; }  // NOLINT(google-explicit-constructor)

 private:
  friend class PageTable;

  Slot slot_ = Slot::none;
};

class PageEntry {
 public:
  /// For a local page, an old copy, which saves a write if the page turns out unchanged.
  EntrySlot slot;

  // The rest is only belief, and is forgotten at a restart.
  bool absent() const { return state() == kAbsent; }
  bool local() const { return state() == kLocal; }
  bool incoming() const { return state() == kIncoming; }
  bool remote() const { return absent() && slot != Slot::none; }
  bool used() const { return slot != Slot::none || !absent(); }
  Ghost ghost() const { return absent() ? Ghost{belief_ & kGhost} : Ghost::none; }
  LineId line() const { return value(); }
  TransferId transfer() const { return value(); }
  /// A thread that faulted on this local page has already been told to try again.
  bool retried() const { return (belief_ & kRetried) != 0; }

  /// See AwayPages. Any change of state ends it.
  bool away() const { return absent() && (belief_ & kAway) != 0; }
  /// For one that is away: a cache may have some of its lines.
  bool has_lines() const { return (belief_ & kHasLines) != 0; }
  void set_away() { belief_ |= kAway; }
  void set_has_lines() { belief_ |= kHasLines; }

  // Only its table makes a page local, or takes that back, since it counts the others.
  void set_absent(Ghost ghost) { belief_ = static_cast<std::uint32_t>(ghost) & kGhost; }
  void set_incoming(TransferId transfer) { belief_ = kIncoming | transfer; }
  /// Moves a local page to another line.
  void set_line(LineId line) { belief_ = (belief_ & ~kValue) | line; }
  void set_retried() { belief_ |= kRetried; }

 private:
  friend class PageTable;

  static constexpr std::uint32_t kAbsent = 0;
  static constexpr std::uint32_t kLocal = 1U << 30U;
  static constexpr std::uint32_t kIncoming = 1U << 31U;
  static constexpr std::uint32_t kRetried = 1U << 29U;
  static constexpr std::uint32_t kValue = kRetried - 1;
  // The same bits, while it is absent.
  static constexpr std::uint32_t kAway = 1U << 29U;
  static constexpr std::uint32_t kHasLines = 1U << 28U;
  static constexpr std::uint32_t kGhost = kHasLines - 1;

  std::uint32_t state() const { return belief_ & (kLocal | kIncoming); }
  std::uint32_t value() const { return belief_ & kValue; }

  std::uint32_t belief_ = 0;
};

/// One process's page entries, kept only for the chunks that it uses.
class PageTable {
 public:
  explicit PageTable(Mirror& mirror) : mirror_(mirror) {}

  /// Takes back a record that the Mirror has adopted.
  void recover(const ChunkRecord& record);
  /// Adds everything to a Mirror that is being saved.
  void save() const;

  std::size_t chunk_count() const { return ordered_.size(); }
  /// The pages that have a slot, and those of them that are not local.
  Pages slots() const { return slots_; }
  Pages remote() const { return remote_; }
  /// Null if the page's chunk has no record, in which case the page is absent and zero.
  PageEntry* find(PageNumber page) const;
  /// The start of the first recorded chunk that starts at or after `page`.
  std::optional<PageNumber> first_chunk_from(PageNumber page) const {
    const auto found = ordered_.lower_bound(page);
    return found == ordered_.end() ? std::nullopt : std::optional(found->first);
  }
  /// The entries of `range`, which lies in one chunk. They stay in place until trim().
  std::span<PageEntry> entries(PageRange range);
  void set_slot(PageNumber page, Slot slot);
  void on_arrived(PageEntry& entry, LineId line) {
    if (entry.slot != Slot::none) remote_ -= Pages{1};
    entry.belief_ = PageEntry::kLocal | line;
  }
  void on_left(PageEntry& entry, Ghost ghost) {
    if (entry.slot != Slot::none) remote_ += Pages{1};
    entry.set_absent(ghost);
  }
  /// Whether a huge page that moved into the page's chunk would be split. Only a belief.
  bool is_split(PageNumber page) const;
  void set_split(PageNumber page, bool split);
  /// Null if the page's chunk has no record.
  ChunkNote* note(PageNumber page) const {
    Chunk* chunk = chunk_of(page);
    return chunk == nullptr ? nullptr : &chunk->note;
  }
  /// Frees the records in `range` that say nothing.
  void trim(PageRange range);

  /// Calls `visit(PageRange, std::span<PageEntry>)` for each recorded chunk's part of `range`.
  template <typename Visit>
  void for_each(PageRange range, Visit visit) const {
    if (range.empty()) return;
    for (auto at = ordered_.lower_bound(range.first.rounded_down(kChunkPages));
         at != ordered_.end() && at->first < range.end; ++at) {
      const PageRange part = range.within(PageRange::of(at->first, kChunkPages));
      visit(part, slice(*at->second, part));
    }
  }
  /// Calls `visit(PageNumber, PageEntry&)` for each page of `range` that has a slot.
  template <typename Visit>
  void for_each_slot(PageRange range, Visit visit) const {
    for_each(range, [&](PageRange part, std::span<PageEntry> entries) {
      for (PageEntry& entry : entries) {
        if (entry.slot != Slot::none) visit(part.first, entry);
        ++part.first;
      }
    });
  }

 private:
  struct Chunk {
    /// The kernel is believed to keep a table of small pages for it, even an empty one.
    bool split = false;
    ChunkNote note;
    std::array<PageEntry, kChunkPages.count> entries;
  };

  Chunk* chunk_of(PageNumber page) const;
  Chunk& add_chunk(PageNumber first);
  static std::span<PageEntry> slice(Chunk& chunk, PageRange range) {
    return std::span(chunk.entries)
        .subspan(range.first.index % kChunkPages.count, range.size().count);
  }

  Mirror& mirror_;
  std::map<PageNumber, std::unique_ptr<Chunk>> ordered_;
  /// The same chunks, for a miss that must not walk a tree.
  std::unordered_map<std::uint64_t, Chunk*> hashed_;
  Pages slots_;
  Pages remote_;
};

/// A chunk of what a page with no slot holds.
const std::byte* zero_pages();

constexpr PageRange only(PageNumber page) { return PageRange::of(page, Pages{1}); }

/// The aligned block of this size that has `page`.
constexpr PageRange block_around(PageNumber page, Pages size) {
  return PageRange::of(page.rounded_down(size), size);
}

/// The least range that has both.
constexpr PageRange hull_of(PageRange one, PageRange other) {
  return one.empty() ? other
                     : PageRange{std::min(one.first, other.first), std::max(one.end, other.end)};
}

/// The part of `range` that lies in the same chunk as its first page.
constexpr PageRange first_chunk_of(PageRange range) {
  return range.within(block_around(range.first, kChunkPages));
}

/// Calls `visit(PageRange)` for each part of `range` between multiples of `unit`.
template <typename Visit>
void for_each_piece(PageRange range, Pages unit, Visit visit) {
  while (!range.empty()) {
    const PageRange piece = range.within(block_around(range.first, unit));
    visit(piece);
    range.first = piece.end;
  }
}

/// Calls `visit(PageRange)` for each longest run of `range` whose entries satisfy `wanted`.
template <typename Entry, typename Wanted, typename Visit>
void for_each_run(PageRange range, std::span<Entry> entries, Wanted wanted, Visit visit) {
  for (std::size_t start = 0; start < entries.size();) {
    std::size_t end = start;
    while (end < entries.size() && wanted(entries[end])) ++end;
    if (end > start) visit(PageRange{range.first + Pages{start}, range.first + Pages{end}});
    start = end + 1;
  }
}

}  // namespace far
