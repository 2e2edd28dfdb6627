#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "client/pager/tables.h"

namespace far {

/// One process's page entries, kept only for the chunks that it uses.
class PageTable {
 public:
  PageTable(RecordFile<ChunkRecord>& file, ProcessId owner) : file_(file), owner_(owner) {}

  /// Takes back a record of this process after a restart.
  void recover(std::uint32_t index);

  std::size_t chunk_count() const { return ordered_.size(); }
  /// Null if the page's chunk has no record, in which case the page is absent and zero.
  PageEntry* find(PageNumber page) const;
  /// The start of the first recorded chunk that starts at or after `page`.
  std::optional<PageNumber> first_chunk_from(PageNumber page) const {
    const auto found = ordered_.lower_bound(page);
    return found == ordered_.end() ? std::nullopt : std::optional(found->first);
  }
  /// The entries of `range`, which lies in one chunk. They stay in place until trim().
  std::span<PageEntry> entries(PageRange range);
  /// Whether a huge page that moved into the page's chunk would be split. Only a belief.
  bool is_split(PageNumber page) const;
  void set_split(PageNumber page, bool split);
  /// Frees the records in `range` that say nothing.
  void trim(PageRange range);

  /// Calls `visit(PageRange, std::span<PageEntry>)` for each recorded chunk's part of `range`.
  template <typename Visit>
  void for_each(PageRange range, Visit visit) const {
    if (range.empty()) return;
    for (auto at = ordered_.lower_bound(range.first.rounded_down(kChunkPages));
         at != ordered_.end() && at->first < range.end; ++at) {
      const PageRange part = range.within(PageRange::of(at->first, kChunkPages));
      visit(part, slice(file_[at->second], part));
    }
  }

 private:
  ChunkRecord* chunk_of(PageNumber page) const;
  static std::span<PageEntry> slice(ChunkRecord& chunk, PageRange range) {
    return std::span(chunk.entries).subspan((range.first - chunk.first).count, range.size().count);
  }

  RecordFile<ChunkRecord>& file_;
  ProcessId owner_;
  std::map<PageNumber, std::uint32_t> ordered_;
  /// The same chunks, for a miss that must not walk a tree.
  std::unordered_map<std::uint64_t, ChunkRecord*> hashed_;
};

/// The part of `range` that lies in the same chunk as its first page.
constexpr PageRange first_chunk_of(PageRange range) {
  return range.within(PageRange::of(range.first.rounded_down(kChunkPages), kChunkPages));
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
