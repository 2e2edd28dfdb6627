#include "client/pager/rows/row_server.h"

#include "client/pager/fetch/work_queue.h"
#include "client/pager/rows/cache_sizes.h"

namespace far {
namespace {

using shim::RowBox;
using RequestKind = RowRequest::Kind;
using PieceState = RowRequest::Piece::State;

constexpr Duration kLongestWatch = std::chrono::milliseconds(2);
constexpr Duration kLongestWait = std::chrono::seconds(1);
/// Gathers wait for the prefetches before them, and streams can hold every buffer for seconds.
constexpr Duration kLongestWaitOfPrefetch = std::chrono::milliseconds(20);
/// Of patches read for one request. Pages that need more are better fetched.
constexpr std::size_t kMostOverlaid = mib(4).count;
/// So many frames are on their way into the CPU's cache while lines go in.
constexpr std::size_t kLookAhead = 8;

/// Finds the sections of pages, most of which lie in the same region as the last.
class SectionFinder {
 public:
  explicit SectionFinder(const Process& process) : regions_(process.regions) {}

  std::uint8_t operator()(PageNumber page) {
    if (!last_.range.contains(page)) {
      const Region* found = regions_.find(page);
      last_ = found != nullptr ? *found : Region{};
    }
    return last_.traits.section;
  }

 private:
  const RegionMap& regions_;
  Region last_;
};

}  // namespace

struct RowServer::Requests {
  std::list<RowRequest> list;
  /// A bit for each box that is in the list.
  std::uint64_t taken = 0;
  std::uint64_t landings = 0;
  std::optional<Instant> watched_since;
  Instant last_awaited;
};

bool RowServer::has_work(const Process& process) {
  return process.job.has_short_lines() &&
         (is_watching(process) || !process.state<Requests>().list.empty());
}

bool RowServer::is_watching(const Process& process) {
  return process.job.has_short_lines() && process.state<Requests>().watched_since;
}

bool RowServer::is_awaited(const Process& process) const {
  return is_watching(process) && now_ - process.state<Requests>().last_awaited < kLongestWatch;
}

bool RowServer::stop_watching(Process& process) {
  if (!is_watching(process)) return true;
  shim::LineArea& area = AwayPages::of(process)->area();
  area.watched = 0;
  process.state<Requests>().watched_since.reset();
  return area.asked == 0;
}

void RowServer::inherit(Process& process) {
  AwayPages* away = AwayPages::of(process);
  if (away == nullptr) return;
  away->area().watched = 0;
  away->area().asked = UINT64_MAX;
}

void RowServer::forget(const Process& process) {
  if (!process.job.has_short_lines()) return;
  for (Flight& flight : flights_) {
    if (flight.process == &process) flight.process = nullptr;
  }
}

void RowServer::take_boxes(Process& process, Requests& requests) const {
  shim::LineArea& area = AwayPages::of(process)->area();
  if (requests.watched_since && now_ - *requests.watched_since > kLongestWatch)
    stop_watching(process);
  if (area.asked.load(std::memory_order_relaxed) == 0) return;
  area.watched = 1;
  requests.watched_since = now_;
  const std::uint64_t asked = area.asked.exchange(0) & ~requests.taken;
  for (std::size_t index = 0; index < area.boxes.size(); ++index) {
    if ((asked >> index & 1U) == 0) continue;
    RowBox& box = area.boxes[index];
    const std::uint32_t state = box.state.load();
    if (state != RowBox::posted && state != RowBox::awaited) continue;
    requests.taken |= 1ULL << index;
    requests.list.emplace_back(box, now_);
  }
}

RowServer::Outcome RowServer::serve(Process& process) {
  AwayPages* away = AwayPages::of(process);
  if (away == nullptr) return {};
  auto& requests = process.state<Requests>();
  take_boxes(process, requests);
  if (requests.list.empty()) return {};
  cache_sizes::grow(process);
  scheduler_.note_busy(process.job.seat, now_);

  Outcome outcome;
  bool is_quiet = false;
  bool follows_prefetch = false;
  for (auto request = requests.list.begin(); request != requests.list.end();) {
    // A call that has changed the mappings, or copied them, may have yet to raise its event.
    is_quiet = is_quiet || (!request->is_in_order && process.fence.may_copy_in() &&
                            process.fence.check_quiet().ok());
    request->is_in_order = request->is_in_order || is_quiet;
    if (!request->is_in_order) break;

    bool is_done = false;
    if (request->kind == RequestKind::scatter) {
      outcome.has_scattered |= is_done = scatter(process, *request);
    } else {
      // What an earlier prefetch is about to bring should not be fetched twice.
      const bool may_fetch = request->kind == RequestKind::prefetch || !follows_prefetch;
      if (std::exchange(request->landings_seen, requests.landings) != requests.landings ||
          may_fetch)
        gather(process, *request, may_fetch);
      is_done = request->first_waiting == request->pieces.size() && request->flights == 0;
    }
    if (!is_done) {
      follows_prefetch = follows_prefetch || request->kind == RequestKind::prefetch;
      ++request;
      continue;
    }
    requests.taken &=
        ~(1ULL << static_cast<std::size_t>(&request->box - away->area().boxes.data()));
    finish(process, *request);
    request = requests.list.erase(request);
    if (requests.watched_since) requests.watched_since = now_;
    outcome.progressed = true;
  }
  return outcome;
}

void RowServer::finish(Process& process, const RowRequest& request) const {
  std::optional<PageNumber> last;
  for (const Piece& piece : request.pieces) {
    if (piece.state != PieceState::refused || std::exchange(last, piece.page()) == piece.page())
      continue;
    const PageEntry* entry = process.pages.find(piece.page());
    // So that their faults do not wait one after another.
    if (entry != nullptr && entry->remote())
      WorkQueue::add(process, WorkQueue::Action::fetch, only(piece.page()));
  }
  if (request.kind != RequestKind::prefetch && !request.pieces.empty()) {
    const std::uint8_t section = SectionFinder(process)(request.pieces.front().page());
    process.job.sections[section].counters.stall += now_ - request.since;
    process.job.symptoms.note_wait(now_ - request.since, now_);
  }
  const bool is_asleep = request.answer();
  if (is_asleep) process.space->wake_threads(request.box.state);
  if (is_asleep || request.kind != RequestKind::prefetch)
    process.state<Requests>().last_awaited = now_;
}

void RowServer::find_entries(const Process& process, std::size_t count, auto address_of) {
  entries_.resize(count);
  for (std::size_t index = 0; index < count; ++index) {
    entries_[index] = process.pages.find(PageNumber::containing(address_of(index)));
  }
  for (const PageEntry* entry : entries_)
    store_.touch_alias(entry != nullptr ? Slot{entry->slot} : Slot::none);
}

/// Those of the first piece's section, which is usually the only one.
void RowServer::touch_sets(Process& process, std::span<const Piece> pieces) {
  if (pieces.empty()) return;
  const ShortLineCache* cache =
      AwayPages::of(process)->cache(SectionFinder(process)(pieces.front().page()));
  if (cache == nullptr) return;
  for (const Piece& piece : pieces) cache->touch_set(piece.address);
}

PageEntry* RowServer::away_entry(std::size_t index) const {
  PageEntry* entry = entries_[index];
  return entry != nullptr && entry->away() ? entry : nullptr;
}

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
                            write(process, request, index, section_of(piece.page()));
    piece.state = is_written ? PieceState::served : PieceState::refused;
    // The shim stores these afterwards, so no later piece may get ahead of one.
    if (!is_written && away_entry(index) != nullptr) away.remove(only(piece.page()));
  }
  merger_.note_patches();
  process.channel()->age_of_patches = store_.age();
  return true;
}

bool RowServer::write(Process& process, const RowRequest& request, std::size_t index,
                      std::uint8_t section) {
  const Piece& piece = request.pieces[index];
  PageEntry* entry = away_entry(index);
  ShortLineCache* cache = AwayPages::of(process)->cache(section);
  if (entry == nullptr || cache == nullptr) return false;
  const std::span<const std::byte> bytes = request.bytes_of(piece);
  const Slot before = entry->slot;
  const Slot after = store_.patch(before, piece.address % kPageSize, bytes,
                                  {static_cast<std::uint16_t>(process.job.index), section});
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
      cache->insert(cache->make_room(address, false), address, &bytes[done]);
    }
    done += length;
  }
  return true;
}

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
  SectionFinder section_of(process);
  for (std::size_t index = 0; index < count + kLookAhead; ++index) {
    if (index < count) {
      const bool is_at_home =
          section_of(PageNumber::containing(address_of(index))) == flight.section;
      if (deliver(flight, index, is_at_home ? away_entry(index) : nullptr))
        flight.wanted[index].frame =
            cache.make_room(address_of(index), request.kind == RequestKind::prefetch);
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
  if (read.bytes != nullptr) home.counters.line_fetched += line;

  PieceState state = PieceState::refused;
  if (entry == nullptr || store_.base_of(entry->slot) != read.slot) {
    // It has come in meanwhile, or was merged.
    state = PieceState::waiting;
    request.first_waiting = std::min<std::size_t>(request.first_waiting, wanted.first_piece);
  } else if (read.bytes != nullptr &&
             (request.overlaid += store_.cost_of_overlay(entry->slot, read.offset, line.count)) <=
                 kMostOverlaid &&
             store_.overlay(entry->slot, read.offset, {read.bytes, line.count})) {
    state = PieceState::served;
    entry->set_has_lines();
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
