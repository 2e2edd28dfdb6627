// The part of RowServer that writes rows: to the log, and then to the cache.

#include "client/pager/rows/row_server.h"
#include "client/pager/rows/section_finder.h"

namespace far {
namespace {

constexpr Duration kLongestWait = std::chrono::seconds(1);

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
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    Piece& piece = pieces[index];
    const bool is_written = room == Room::now && piece.state == PieceState::waiting &&
                            write(process, request, index, section_of.traits_at(piece.page()));
    piece.state = is_written ? PieceState::served : PieceState::refused;
    // The shim stores these afterwards, so no later piece may get ahead of one.
    if (!is_written && away_entry(index) != nullptr) away.remove(only(piece.page()));
  }
  merger_.note_patches();
  process.channel()->age_of_patches = store_.age();
  return true;
}

bool RowServer::write(Process& process, const RowRequest& request, std::size_t index,
                      RegionTraits traits) {
  const Piece& piece = request.pieces[index];
  PageEntry* entry = away_entry(index);
  ShortLineCache* cache = AwayPages::of(process)->cache(traits.section);
  if (entry == nullptr || cache == nullptr) return false;
  const std::span<const std::byte> bytes = request.bytes_of(piece);
  const Slot before = entry->slot;
  const Slot after = store_.patch(before, piece.address % kPageSize, bytes,
                                  {static_cast<std::uint16_t>(process.job.index), traits.section});
  if (after == Slot::none) return false;
  if (after != before) {
    process.pages.set_slot(piece.page(), after);
    store_.release(before);
  }
  const std::size_t line = cache->line().count;
  for (std::size_t done = 0; done < bytes.size();) {
    const std::uint64_t address = piece.address + done;
    const std::size_t length = std::min(bytes.size() - done, line - (address & (line - 1)));
    if (std::byte* cached = cache->find(address)) {
      std::memcpy(cached, &bytes[done], length);
    } else if (length == line) {
      entry->set_has_lines();
      cache->insert(cache->make_room(address, traits, false), address, &bytes[done]);
    }
    done += length;
  }
  return true;
}

}  // namespace far
