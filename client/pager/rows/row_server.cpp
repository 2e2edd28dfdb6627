#include "client/pager/rows/row_server.h"

#include "client/pager/fetch/work_queue.h"
#include "client/pager/rows/cache_sizes.h"
#include "client/pager/rows/section_finder.h"

namespace far {
namespace {

using shim::RowBox;

constexpr Duration kLongestWatch = std::chrono::milliseconds(2);
/// A prefetch that takes longer is at a late node, and gathers may need only the others.
constexpr Duration kLongestLead = std::chrono::milliseconds(250);

}  // namespace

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
      follows_prefetch = follows_prefetch || (request->kind == RequestKind::prefetch &&
                                              now_ - request->since < kLongestLead);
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

}  // namespace far
