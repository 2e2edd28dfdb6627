#include "preload/rows/rows.h"

#include <sys/mman.h>

#include "preload/heap/chunk_map.h"
#include "preload/hints.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/rows/batches.h"
#include "preload/rows/vetting.h"

namespace far::shim::rows {
namespace {

constexpr std::size_t kRowsInStep = 256;

/// Has the pages of a few rows fetched together, where they may have left and go by no short line.
void ask_for_pages(Rows rows, const std::optional<LineLink>& link) {
  const Channel* channel = this_process().channel.load(std::memory_order_acquire);
  if (channel == nullptr || chunk_map::departures() == Pages{} || rows.addresses.size() < 2) return;
  // A call's rows are seldom of several kinds.
  if (link && link->section_of(rows.address(0)) != 0) return;
  std::array<const void*, kRowsInStep> wanted;
  std::size_t count = 0;
  for (std::size_t row = 0; row < rows.addresses.size(); ++row) {
    if (link && link->section_of(rows.address(row)) != 0) continue;
    if (chunk_map::is_marked(kernel::page_of(rows.addresses[row])))
      wanted[count++] = rows.addresses[row];
  }
  if (count > 0) hints::post_fetches(std::span(wanted).first(count), rows.size);
}

/// Calls `copy(some rows, the place of their bytes)` for all of them.
template <typename Copy>
void in_steps(Rows rows, const std::optional<LineLink>& link, Copy copy) {
  for (std::size_t first = 0; first < rows.addresses.size(); first += kRowsInStep) {
    const Rows part = rows.part(first, kRowsInStep);
    ask_for_pages(part, link);
    copy(part, first * rows.size);
  }
}

}  // namespace

int gather(Rows rows, std::byte* out) {
  const Verdict verdict = vet(rows, out, PROT_READ);
  if (verdict.error != 0) return verdict.error;
  const std::optional<LineLink> link = verdict.must_be_plain ? std::nullopt : LineLink::open();
  if (!link) {
    in_steps(rows, link, [&](Rows part, std::size_t place) {
      for (std::size_t row = 0; row < part.addresses.size(); ++row, place += part.size) {
        std::memmove(out + place, part.addresses[row], part.size);
      }
    });
    return 0;
  }
  // fard would wait for that too, but then copy each of its lines once more.
  link->await_prefetch(rows.address(0));
  Gather gather(*link, out, [](std::byte* place, std::uint64_t address, std::size_t length) {
    std::memcpy(place, memory_at(address), length);
  });
  Lookups lookups(*link, gather);
  in_steps(rows, link, [&](Rows part, std::size_t place) { lookups.run(part, place); });
  gather.finish();
  return 0;
}

int scatter(Rows rows, const std::byte* in) {
  const Verdict verdict = vet(rows, in, PROT_WRITE);
  if (verdict.error != 0) return verdict.error;
  const std::optional<LineLink> link = verdict.must_be_plain ? std::nullopt : LineLink::open();
  if (!link) {
    in_steps(rows, link, [&](Rows part, std::size_t place) {
      for (std::size_t row = 0; row < part.addresses.size(); ++row, place += part.size) {
        std::memmove(memory_at(part.address(row)), in + place, part.size);
      }
    });
    return 0;
  }
  Scatter scatter(*link);
  in_steps(rows, link, [&](Rows part, std::size_t place) {
    for (Cursor next{part, place}; !next.is_at_end();) {
      const Piece piece = next.take(kPageSize);
      scatter.write(piece.address, in + piece.place, piece.length);
    }
  });
  scatter.finish();
  return 0;
}

std::size_t prefetch(Rows rows) {
  // Longer rows would come as pages anyway.
  const std::optional<LineLink> link = rows.size <= kPageSize ? LineLink::open() : std::nullopt;
  if (!link || rows.addresses.empty() || rows.size == 0)
    return hints::post_fetches(rows.addresses, rows.size);
  Prefetch prefetch(*link, rows.address(0));
  Lookups lookups(*link, prefetch);
  std::size_t taken = 0;
  while (taken < rows.addresses.size()) {
    const Rows part = rows.part(taken, kRowsInStep);
    lookups.run(part, 0);
    if (!prefetch.post_pages()) break;
    taken += part.addresses.size();
  }
  prefetch.finish();
  return taken;
}

}  // namespace far::shim::rows
