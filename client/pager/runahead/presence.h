#pragma once

#include "client/pager/layout/process.h"

/// Keeps an interpreter's PresenceTable true. By itself that hears only of fetches and evictions,
/// and only in the chunks that it has been told of.
namespace far {

/// For a page that the interpreter has named, or that a thread has missed.
inline void correct_presence(const Process& process, PageNumber page) {
  const auto presence_of = [](const PageEntry* entry) {
    if (entry == nullptr || !entry->used()) return Whereabouts::unused;
    return entry->local() ? Whereabouts::local : Whereabouts::remote;
  };
  runahead::PresenceTable* table = process.presence_table();
  if (table == nullptr || !kUserSpace.contains(page)) return;
  if (table->find(page) == presence_of(process.pages.find(page))) return;
  const PageEntry* entries = process.pages.find(page.rounded_down(kChunkPages));
  table->describe(page, [&](std::size_t index) {
    return presence_of(entries == nullptr ? nullptr : entries + index);
  });
}

/// For a range that may cease to be heap.
inline void forget_presence(const Process& process, PageRange range) {
  runahead::PresenceTable* table = process.presence_table();
  if (table == nullptr) return;
  process.pages.for_each(range,
                         [&](PageRange part, std::span<PageEntry>) { table->forget(part.first); });
}

}  // namespace far
