// The part of RowServer that fetches lines, for gathers and for prefetches.

#include "client/pager/rows/cache_sizes.h"
#include "client/pager/rows/row_server.h"
#include "client/pager/rows/section_finder.h"

namespace far {
namespace {

/// Gathers wait for the prefetches before them, and streams can hold every buffer for seconds.
constexpr Duration kLongestWaitOfPrefetch = std::chrono::milliseconds(20);
/// Of patches read for one request. Pages that need more are better fetched.
constexpr std::size_t kMostOverlaid = mib(4).count;
/// So many frames are on their way into the CPU's cache while lines go in.
constexpr std::size_t kLookAhead = 8;

}  // namespace

void RowServer::gather(Process& process, RowRequest& request, bool may_fetch) {
  AwayPages& away = *AwayPages::of(process);
  SectionFinder section_of(process);
  const std::span pieces(request.pieces);
  std::optional<TransferId> filling;
  std::size_t index = std::exchange(request.first_waiting, pieces.size());
  // For a prefetch, the shim's look in the cache is enough.
  const bool is_gather = request.kind == RequestKind::gather;
  if (index == pieces.size()) return;
  find_entries(process, pieces.size(), [&](std::size_t any) { return pieces[any].address; });
  if (is_gather) touch_sets(process, pieces.subspan(index));
  for (; index < pieces.size(); ++index) {
    Piece& piece = pieces[index];
    if (piece.state != PieceState::waiting) continue;
    const PageEntry* entry = away_entry(index);
    const std::uint8_t section = section_of(piece.page());
    const ShortLineCache* cache = entry != nullptr ? away.cache(section) : nullptr;
    const std::uint64_t line = cache != nullptr ? cache->line().count : 0;
    if (cache == nullptr || (piece.address & (line - 1)) + piece.length > line) {
      piece.state = PieceState::refused;
      continue;
    }
    if (const std::byte* cached = is_gather ? cache->use(piece.address) : nullptr) {
      std::memcpy(request.bytes_of(piece).data(), cached, piece.length);
      piece.state = PieceState::served;
      continue;
    }

    if (filling) {
      Flight& flight = flights_[*filling];
      Flight::Wanted& last = flight.wanted.back();
      if (last.first_piece + last.pieces == index &&
          (pieces[index - 1].address ^ piece.address) < line) {
        ++last.pieces;
        piece.state = PieceState::asked;
        continue;
      }
      if (flight.section != section || flight.lines.size() == flight.capacity)
        launch(*std::exchange(filling, {}));
    }
    if (!filling && may_fetch)
      filling = prepare_flight(process, request, section, pieces.size() - index);
    if (!filling && !is_gather && now_ - request.since > kLongestWaitOfPrefetch) return;
    if (!filling) {
      request.first_waiting = std::min(request.first_waiting, index);
      if (may_fetch) return;
      continue;
    }
    Flight& flight = flights_[*filling];
    flight.lines.push_back({store_.base_of(entry->slot),
                            static_cast<std::uint16_t>(piece.address % kPageSize & -line)});
    flight.wanted.push_back({static_cast<std::uint16_t>(index), 1});
    piece.state = PieceState::asked;
  }
  if (filling) launch(*filling);
}

std::optional<TransferId> RowServer::prepare_flight(Process& process, RowRequest& request,
                                                    std::uint8_t section, std::size_t most_lines) {
  const Bytes each = process.job.sections[section].config.short_line() + PageStore::kLineTag;
  const std::size_t capacity =
      std::min({most_lines, PageStore::kMostLines, PageStore::kMostLineBytes.count / each.count});
  const Pages size = to_pages(each * capacity);
  if (!scheduler_.may_start(process.job.seat, size, now_)) return {};
  const std::optional<TransferId> id = transfers_.take(
      size, request.kind == RequestKind::gather ? Urgency::demand : Urgency::prefetch,
      &process.job);
  if (!id) return {};
  Flight& flight = flights_[*id];
  flight.is_used = true;
  flight.process = &process;
  flight.request = &request;
  flight.section = section;
  flight.capacity = capacity;
  return id;
}

void RowServer::launch(TransferId id) {
  Flight& flight = flights_[id];
  Job& job = flight.process->job;
  const Bytes line = job.sections[flight.section].config.short_line();
  const Pages size = to_pages((line + PageStore::kLineTag) * flight.lines.size());
  scheduler_.on_start(job.seat, size);
  scheduler_.on_fetch(job.seat, id, size);
  ++flight.request->flights;
  ++job.sections[flight.section].counters.line_batches;
  for (const LineRead& read : flight.lines) store_.retain(read.slot);
  store_.fetch_lines(
      id, flight.lines, line, transfers_[id].buffer,
      flight.request->kind == RequestKind::gather ? Urgency::demand : Urgency::prefetch);
  cache_sizes::note_misses(*flight.process, flight.section, flight.lines.size());
}

bool RowServer::on_fetched(FetchResult result) {
  Flight& flight = flights_[result.tag];
  if (!std::exchange(flight.is_used, false)) return false;
  scheduler_.on_fetched(result.tag, now_);
  if (flight.process != nullptr) land(flight);
  for (const LineRead& read : flight.lines) store_.release(read.slot);
  flight.process = nullptr;
  flight.lines.clear();
  flight.wanted.clear();
  transfers_.give_back(result.tag);
  return true;
}

void RowServer::land(Flight& flight) {
  Process& process = *flight.process;
  RowRequest& request = *flight.request;
  ShortLineCache& cache = *AwayPages::of(process)->cache(flight.section);
  --request.flights;
  ++process.state<Requests>().landings;
  const std::size_t count = flight.lines.size();
  const auto address_of = [&](std::size_t index) {
    return request.pieces[flight.wanted[index].first_piece].address & -cache.line().count;
  };
  find_entries(process, count, address_of);
  for (std::size_t index = 0; index < count; ++index) cache.touch_set(address_of(index));
  std::vector<Slot> patched;
  for (std::size_t index = 0; index < count; ++index) {
    const PageEntry* entry = away_entry(index);
    if (entry != nullptr &&
        store_.cost_of_overlay(entry->slot, flight.lines[index].offset, cache.line().count) > 0) {
      patched.push_back(entry->slot);
    }
  }
  store_.touch_patches(patched);
  SectionFinder section_of(process);
  for (std::size_t index = 0; index < count + kLookAhead; ++index) {
    if (index < count) {
      const RegionTraits traits = section_of.traits_at(PageNumber::containing(address_of(index)));
      if (deliver(flight, index, traits.section == flight.section ? away_entry(index) : nullptr)) {
        flight.wanted[index].frame =
            cache.make_room(address_of(index), traits, request.kind == RequestKind::prefetch);
      }
    }
    if (const std::size_t ready = index - kLookAhead; index >= kLookAhead)
      cache.insert(flight.wanted[ready].frame, address_of(ready), flight.lines[ready].bytes);
  }
}

bool RowServer::deliver(const Flight& flight, std::size_t index, PageEntry* entry) {
  RowRequest& request = *flight.request;
  Section& home = flight.process->job.sections[flight.section];
  const Bytes line = home.config.short_line();
  const LineRead& read = flight.lines[index];
  const Flight::Wanted& wanted = flight.wanted[index];
  if (read.bytes != nullptr) {
    home.counters.line_fetched += line;
    if (request.kind == RequestKind::prefetch) home.counters.line_prefetched += line;
  }

  PieceState state = PieceState::refused;
  if (entry == nullptr || store_.base_of(entry->slot) != read.slot) {
    // It has come in meanwhile, or was merged.
    state = PieceState::waiting;
    request.first_waiting = std::min<std::size_t>(request.first_waiting, wanted.first_piece);
  } else if (read.bytes != nullptr) {
    request.overlaid += store_.cost_of_overlay(entry->slot, read.offset, line.count);
    if (request.overlaid <= kMostOverlaid &&
        store_.overlay(entry->slot, read.offset, {read.bytes, line.count})) {
      state = PieceState::served;
      entry->set_has_lines();
    }
  }
  for (Piece& piece : std::span(request.pieces).subspan(wanted.first_piece, wanted.pieces)) {
    piece.state = state;
    if (state != PieceState::served || request.kind != RequestKind::gather) continue;
    std::memcpy(request.bytes_of(piece).data(), read.bytes + (piece.address & (line.count - 1)),
                piece.length);
  }
  return state == PieceState::served;
}

}  // namespace far
