#include "client/pager/jobs/scheduler.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace far {
namespace {

using namespace std::chrono_literals;

/// A job still counts as busy for so long, since its next miss is probably on the way.
constexpr Duration kAnticipation = 1ms;
constexpr Duration kLongestSilence = 50ms;
constexpr Duration kLongestCatchUp = 2ms;
constexpr Duration kEpoch = 100ms;
/// Enough in flight to keep a node busy. More would only queue where nothing is ordered.
constexpr std::size_t kMostFetches = 32;
constexpr std::uint64_t kMostFetchCost = Scheduler::cost_of(kChunkPages) * 4;

}  // namespace

void Scheduler::join(Seat& seat) {
  seat.busy_ = true;
  highest_ = busy_.empty() ? seat.priority_ : std::max(highest_, seat.priority_);
  busy_.push_back(&seat);
}

void Scheduler::leave(Seat& seat) {
  for (Fetch& fetch : fetches_) {
    if (fetch.seat == &seat) fetch.seat = nullptr;
  }
  std::erase(busy_, &seat);
  highest_ = {0};
  for (const Seat* other : busy_) highest_ = std::max(highest_, other->priority_);
}

std::uint64_t Scheduler::room_in_flight() const {
  if (fetch_count_ >= kMostFetches || fetch_cost_ >= kMostFetchCost) return 0;
  return std::min(kMostFetchCost - fetch_cost_, (kMostFetches - fetch_count_) * cost_of(Pages{1}));
}

bool Scheduler::contend(Seat& seat, std::uint64_t cost) {
  if (seat.credit_ >= cost) return true;
  // One fetch is always allowed, or those that wait for a dead node would stop everyone.
  const bool unhindered = seat.fetches_ == 0 || (!crowded_ && room_in_flight() > 0);
  if (seat.priority_ == highest_ && unhindered) return true;
  seat.wanted_ += cost;
  return false;
}

void Scheduler::on_start(Seat& seat, Pages size) {
  const std::uint64_t cost = cost_of(size);
  seat.credit_ -= std::min(seat.credit_, cost);
  if (busy_.size() < 2) return;
  paced_.ask(seat.paced_, cost);
  queued_.ask(seat.queued_, cost);
}

void Scheduler::on_fetch(Seat& seat, std::uint32_t tag, Pages size) {
  fetches_[tag] = {&seat, cost_of(size)};
  if (seat.fetches_++ == 0) seat.last_answer_ = seat.last_active_;
  ++fetch_count_;
  fetch_cost_ += cost_of(size);
}

void Scheduler::on_fetched(std::uint32_t tag, Instant now) {
  const Fetch fetch = std::exchange(fetches_[tag], {});
  --fetch_count_;
  fetch_cost_ -= fetch.cost;
  if (fetch.seat == nullptr) return;
  --fetch.seat->fetches_;
  fetch.seat->last_active_ = fetch.seat->last_answer_ = now;
}

Instant Scheduler::deal_turns(Instant now) {
  if (now >= epoch_end_) {
    epoch_end_ = now + kEpoch;
    paced_.end_epoch();
    queued_.end_epoch();
  }
  const Priority highest_before = highest_;
  const bool some_left = retire_quiet(now) || highest_ != highest_before;
  crowded_ = std::ranges::any_of(
      busy_, [&](const Seat* seat) { return seat->priority_ == highest_ && seat->wanted_ > 0; });
  if (std::ranges::none_of(busy_, &Seat::wanted_)) return Instant::max();
  const bool dealt_room = deal_room();
  const Instant due = deal_time(now);
  for (Seat* seat : busy_) seat->wanted_ = 0;
  return some_left || dealt_room ? now : due;
}

bool Scheduler::retire_quiet(Instant now) {
  highest_ = {0};
  const auto retire = [&](Seat* seat) {
    seat->busy_ = seat->fetches_ > 0 || now - seat->last_active_ <= kAnticipation;
    const bool stuck = seat->fetches_ > 0 && now - seat->last_answer_ > kLongestSilence;
    seat->priority_ = stuck ? Priority{0} : seat->own_priority_;
    paced_.set_priority(seat->paced_, seat->priority_);
    queued_.set_priority(seat->queued_, seat->priority_);
    if (seat->busy_) highest_ = std::max(highest_, seat->priority_);
    return !seat->busy_;
  };
  return std::erase_if(busy_, retire) > 0;
}

bool Scheduler::deal_room() {
  const std::uint64_t room = room_in_flight();
  if (room == 0) return false;
  for (Seat* seat : busy_) {
    if (seat->priority_ == highest_ && seat->shortfall() > 0) queued_.add(seat->queued_);
  }
  std::uint64_t dealt = 0;
  while (dealt < room && !queued_.empty()) {
    Seat& seat = static_cast<Seat::Ticket*>(queued_.next())->seat;
    const std::uint64_t step = std::min({seat.shortfall(), kQuantum, room - dealt});
    queued_.charge(seat.queued_, step);
    seat.credit_ += step;
    dealt += step;
    if (seat.shortfall() > 0) queued_.add(seat.queued_);
  }
  for (Seat* seat : busy_) queued_.remove(seat->queued_);
  return dealt > 0;
}

Instant Scheduler::deal_time(Instant now) {
  const auto waits = [&](const Seat* seat) {
    return seat->priority_ < highest_ && seat->shortfall() > 0;
  };
  std::optional<Priority> lowest;
  for (const Seat* seat : busy_) {
    if (waits(seat)) lowest = std::min(lowest.value_or(highest_), seat->priority_);
  }
  if (!lowest) return Instant::max();
  const auto line_up = [&](Seat* seat) {
    if (waits(seat) || seat->priority_ > *lowest) paced_.add(seat->paced_);
  };
  std::ranges::for_each(busy_, line_up);

  bool gave_credit = false;
  dealt_until_ = std::max(dealt_until_, now - kLongestCatchUp);
  while (dealt_until_ <= now) {
    Seat& seat = static_cast<Seat::Ticket*>(paced_.next())->seat;
    std::uint64_t step = kQuantum;
    if (waits(&seat)) {
      step = std::min(seat.shortfall(), kQuantum);
      seat.credit_ += step;
      gave_credit = true;
    }
    paced_.charge(seat.paced_, step);
    dealt_until_ += std::chrono::microseconds(step);
    line_up(&seat);
  }
  for (Seat* seat : busy_) paced_.remove(seat->paced_);
  return gave_credit ? now : dealt_until_;
}

}  // namespace far
