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

/// Counts the holders of slots.
struct SlotHolding {
  std::function<void(Slot)> retain;
  std::function<void(Slot)> release;
  std::function<bool(Slot)> is_borrowed = [](Slot) { return false; };
};

/// One process's page entries, kept only for the chunks that it uses.
///
/// A fork's children share one copy of each chunk, which holds its slots once for them all. A child
/// gets its own when any call here but view() reaches that chunk's entries.
class PageTable {
  struct SharedChunk;

 public:
  /// By their records' numbers.
  using SharedChunks = std::map<std::uint32_t, std::shared_ptr<SharedChunk>>;

  PageTable(Mirror& mirror, SlotHolding holding) : mirror_(mirror), holding_(std::move(holding)) {}

  /// These take back a record that the Mirror has adopted, and hold its slots.
  void recover(const ChunkRecord& record);
  void recover_shared(const ChunkRecord& record, std::uint32_t number, SharedChunks& known);
  /// For an empty table, before it is saved: takes on the slots of a parent's.
  void inherit(const PageTable& parent);
  /// Lets go of the shared chunks that lie wholly in `range`, with their slots.
  void drop_shared(PageRange range);
  /// Adds everything to a Mirror that is being saved.
  void save() const;

  std::size_t chunk_count() const { return ordered_.size() + shared_.size(); }
  /// The pages that have a slot, and those of them that are not local.
  Pages slots() const { return slots_; }
  Pages remote() const { return remote_; }
  Pages local() const { return local_; }
  /// Those whose slots are a shared region's.
  Pages borrowed() const { return borrowed_; }
  /// Null if the page's chunk has no record, in which case the page is absent and zero.
  PageEntry* find(PageNumber page) const;
  /// The start of the first recorded chunk that starts at or after `page`.
  std::optional<PageNumber> first_chunk_from(PageNumber page) const;
  /// The entries of `range`, which lies in one chunk. They stay in place until trim().
  std::span<PageEntry> entries(PageRange range);
  void set_slot(PageNumber page, Slot slot);
  void on_arrived(PageEntry& entry, LineId line) {
    if (entry.slot != Slot::none) remote_ -= Pages{1};
    local_ += Pages{1};
    entry.belief_ = PageEntry::kLocal | line;
  }
  void on_left(PageEntry& entry, Ghost ghost) {
    if (entry.slot != Slot::none) remote_ += Pages{1};
    local_ -= Pages{1};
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
    unshare(range);
    visit_in(ordered_, range, visit);
  }
  /// The same with constant entries, and in no order.
  template <typename Visit>
  void view(PageRange range, Visit visit) const {
    const auto look = [&](PageRange part, std::span<const PageEntry> entries) {
      visit(part, entries);
    };
    visit_in(ordered_, range, look);
    visit_in(shared_, range, look);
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
  using Entries = std::array<PageEntry, kChunkPages.count>;
  struct SharedChunk {
    /// None is local.
    Entries entries;
    Pages slots;
    Pages borrowed;
    SharedRecord record;
  };
  struct Chunk {
    /// The kernel is believed to keep a table of small pages for it, even an empty one.
    bool split = false;
    ChunkNote note;
    /// What children got of it, until a slot changes.
    std::weak_ptr<SharedChunk> copy;
    Entries entries;
  };
  using Shared = std::map<PageNumber, std::shared_ptr<SharedChunk>>;

  template <typename Chunks, typename Visit>
  static void visit_in(const Chunks& chunks, PageRange range, Visit& visit) {
    if (range.empty()) return;
    for (auto at = chunks.lower_bound(range.first.rounded_down(kChunkPages));
         at != chunks.end() && at->first < range.end; ++at) {
      const PageRange part = range.within(PageRange::of(at->first, kChunkPages));
      visit(part, slice(at->second->entries, part));
    }
  }
  static std::span<PageEntry> slice(Entries& entries, PageRange range) {
    return std::span(entries).subspan(range.first.index % kChunkPages.count, range.size().count);
  }
  static Mirror::Fill slots_of(const SharedChunk& chunk);

  Chunk* chunk_of(PageNumber page) const;
  Chunk& ensure_chunk(PageNumber page);
  Chunk& add_chunk(PageNumber first) const;
  /// Gives empty entries further references to the slots of `source`, and returns how many.
  template <typename Source>
  Pages hold(Entries& entries, const Source& source) const;
  Pages count_borrowed(std::span<const PageEntry> entries) const;
  void add_shared(PageNumber first, std::shared_ptr<SharedChunk> chunk);
  void unshare(PageRange range) const;
  void let_go(Shared::iterator place) const;

  Mirror& mirror_;
  SlotHolding holding_;
  // Mutable, since a chunk that moves from the last to the others says the same.
  mutable std::map<PageNumber, std::unique_ptr<Chunk>> ordered_;
  /// The same chunks, for a miss that must not walk a tree.
  mutable std::unordered_map<std::uint64_t, Chunk*> hashed_;
  mutable Shared shared_;
  Pages slots_;
  Pages remote_;
  Pages local_;
  Pages borrowed_;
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
