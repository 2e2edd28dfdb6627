// The part of RowServer that writes rows: to the log, and then to the cache.

#include "client/pager/rows/row_server.h"
#include "client/pager/rows/section_finder.h"

namespace far {
namespace {

constexpr Duration kLongestWait = std::chrono::seconds(1);

/// Huge if the second does not follow the first.
std::uint64_t gap_between(const RowRequest::Piece& first, const RowRequest::Piece& second) {
  return second.address - first.address - first.length;
}

/// The bytes of two that wait are adjacent in their box.
bool share_a_patch(const RowRequest::Piece& first, const RowRequest::Piece& second) {
  return first.state == RowRequest::Piece::State::waiting && second.state == first.state &&
         first.page() == second.page() && first.length <= PatchLog::Gap::kMost &&
         gap_between(first, second) <= PatchLog::Gap::kMost;
}

/// Returns whether that may have added a line.
bool write_to_cache(ShortLineCache& cache, std::uint64_t start, std::span<const std::byte> bytes,
                    RegionTraits traits) {
  const std::size_t line = cache.line().count;
  bool has_added = false;
  for (std::size_t done = 0; done < bytes.size();) {
    const std::uint64_t address = start + done;
    const std::size_t length = std::min(bytes.size() - done, line - (address & (line - 1)));
    if (std::byte* cached = cache.find(address)) {
      std::memcpy(cached, &bytes[done], length);
    } else if (length == line) {
      has_added = true;
      cache.insert(cache.make_room(address, traits, false), address, &bytes[done]);
    }
    done += length;
  }
  return has_added;
}

}  // namespace

bool RowServer::scatter(Process& process, RowRequest& request) {
  using Room = PatchedStore::Room;
  const Room room = store_.find_room(request.pieces.size(), request.bytes);
  // Smaller batches may keep taking the room that comes free.
  if (room == Room::after_merges && merger_.make_room() && now_ - request.since < kLongestWait)
    return false;
  // It pays now for the merges that it will cause.
  const Pages cost{request.pieces.size()};
  if (!scheduler_.may_start(process.job.seat, cost, now_)) return false;
  scheduler_.on_start(process.job.seat, cost);
  AwayPages& away = *AwayPages::of(process);
  SectionFinder section_of(process);
  const std::span pieces(request.pieces);
  find_entries(process, pieces.size(), [&](std::size_t index) { return pieces[index].address; });
  touch_sets(process, pieces);
  for (std::size_t index = 0, count = 0; index < pieces.size(); index += count) {
    const Piece& piece = pieces[index];
    count = index + 1 < pieces.size() && share_a_patch(piece, pieces[index + 1]) ? 2 : 1;
    const bool is_written =
        room == Room::now && piece.state == PieceState::waiting &&
        write(process, request, index, count, section_of.traits_at(piece.page()));
    for (Piece& each : pieces.subspan(index, count)) {
      each.state = is_written ? PieceState::served : PieceState::refused;
    }
    // The shim stores these afterwards, so no later piece may get ahead of one.
    if (!is_written && away_entry(index) != nullptr) away.remove(only(piece.page()));
  }
  merger_.note_patches();
  process.channel()->age_of_patches = store_.age();
  return true;
}

bool RowServer::write(Process& process, const RowRequest& request, std::size_t index,
                      std::size_t count, RegionTraits traits) {
  const auto pieces = std::span(request.pieces).subspan(index, count);
  const Piece& first = pieces.front();
  PageEntry* entry = away_entry(index);
  ShortLineCache* cache = AwayPages::of(process)->cache(traits.section);
  if (entry == nullptr || cache == nullptr) return false;
  std::span<const std::byte> bytes = request.bytes_of(first);
  PatchLog::Gap gap{};
  if (count == 2) {
    bytes = {bytes.data(), bytes.size() + pieces.back().length};
    gap = {static_cast<std::uint8_t>(first.length),
           static_cast<std::uint8_t>(gap_between(first, pieces.back()))};
  }
  const Slot before = entry->slot;
  const Slot after =
      store_.patch(before, first.address % kPageSize, bytes,
                   {static_cast<std::uint16_t>(process.job.index), traits.section}, gap);
  if (after == Slot::none) return false;
  if (after != before) {
    process.pages.set_slot(first.page(), after);
    store_.release(before);
  }
  for (const Piece& piece : pieces) {
    if (write_to_cache(*cache, piece.address, request.bytes_of(piece), traits))
      entry->set_has_lines();
  }
  return true;
}

}  // namespace far
