#include "client/pager/rows/merger.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr Pages kBatch{32};
constexpr std::size_t kMostBatches = 8;
constexpr double kNearlyFull = 0.97;
/// A pause between bursts of scatters, such as steps of training, is used to make room for the
/// next.
constexpr double kRoomForBurst = 0.75;
constexpr Duration kPause = 5ms;
constexpr Duration kLull = 1s;
constexpr Duration kRetry = 20ms;
constexpr Duration kRetryAfterFetch = 200us;
constexpr Duration kRetryAfterFailure = 1s;
constexpr Duration kLongestWait = 250ms;

}  // namespace

bool Merger::make_room() {
  wanted_since_ = wanted_since_.value_or(now_);
  return !is_blocked_ && now_ - *wanted_since_ < kLongestWait;
}

Section* Merger::section_of(PatchedStore::Origin origin) const {
  Job* job = jobs_.find(origin.job);
  return job != nullptr && origin.section < job->sections.size() ? &job->sections[origin.section]
                                                                 : nullptr;
}

Priority Merger::priority_of(PatchedStore::Origin origin) const {
  const Job* job = jobs_.find(origin.job);
  return job != nullptr ? job->priority : Priority{};
}

Instant Merger::advance() {
  batches_.remove_if([&](Batch& batch) { return batch.has_arrived && commit(batch); });
  const double fullness = store_.fullness();
  const bool made_room = std::exchange(last_tail_, store_.log_tail()) != store_.log_tail();
  const bool is_urgent = fullness >= kNearlyFull || wanted_since_;
  const Duration patience = fullness >= kRoomForBurst ? kPause : kLull;
  if (made_room) wanted_since_.reset();
  Instant due = std::max(next_try_, is_urgent ? now_ : last_patch_ + patience);
  if (fullness == 0) due = kNever, wanted_since_.reset();
  if (due <= now_) {
    while (batches_.size() < kMostBatches && start()) {
    }
    due = now_ + kRetry;
  }
  // A scatter may be waiting for that room.
  return made_room ? now_ : std::min(due, batches_.empty() && !is_urgent ? kNever : now_ + kRetry);
}

bool Merger::start() {
  Batch batch;
  const auto origin = store_.take_for_merge(kBatch.count, batch.aliases);
  if (!origin) return false;
  batch.origin = *origin;
  const Priority priority = priority_of(*origin);
  priority_ = std::max(priority_, std::optional(priority));
  slots_.add_need(priority);
  const Pages needed = kBatch + PageStore::room_for_tags(kBatch, kShortestLine);
  const auto transfer = slots_.spare(priority) >= needed
                            ? transfers_.take(kBatch, Urgency::prefetch, jobs_.find(origin->job))
                            : std::nullopt;
  is_blocked_ = !transfer && store_.full(priority);
  if (!transfer) {
    for (const Slot alias : batch.aliases) store_.end_merge(alias, Slot::none);
    next_try_ = now_ + kRetry;
    return false;
  }
  batch.transfer = *transfer;
  slots_.promise(batch.promised = needed);
  std::array<Slot, kBatch.count> bases{};
  std::ranges::transform(batch.aliases, bases.begin(),
                         [&](Slot alias) { return store_.base_of(alias); });
  store_.fetch(*transfer, std::span(bases).first(batch.aliases.size()),
               transfers_[*transfer].buffer, Urgency::prefetch);
  batches_.push_back(std::move(batch));
  return true;
}

bool Merger::on_fetched(FetchResult result) {
  const auto batch = std::ranges::find(batches_, result.tag, &Batch::transfer);
  if (batch == batches_.end()) return false;
  batch->has_arrived = true;
  if (result.ok) return true;
  for (const Slot alias : batch->aliases) store_.end_merge(alias, Slot::none);
  next_try_ = now_ + kRetryAfterFailure;
  is_blocked_ = true;
  end(*batch);
  batches_.erase(batch);
  return true;
}

bool Merger::commit(Batch& batch) {
  const Priority priority = priority_of(batch.origin);
  if (store_.free_buffers(priority) < batch.promised) return false;
  store_.touch_patches(batch.aliases);
  std::array<Slot, kBatch.count> ready{};
  std::array<const std::byte*, kBatch.count> pages{};
  std::size_t count = 0;
  std::byte* page = transfers_[batch.transfer].buffer;
  for (const Slot alias : batch.aliases) {
    if (store_.prepare_merge(alias, page)) {
      ready[count] = alias;
      pages[count++] = page;
    } else {
      // Either its page is on its way in and its patches about to go, or they are damaged.
      if (store_.has_patches(alias))
        next_try_ = std::max(
            next_try_,
            now_ + (store_.is_being_fetched(alias) ? kRetryAfterFetch : kRetryAfterFailure));
      store_.end_merge(alias, Slot::none);
    }
    page += kPageSize;
  }
  Section* home = section_of(batch.origin);
  const Bytes line = home != nullptr ? home->config.short_line() : Bytes{};
  std::array<Slot, kBatch.count> bases{};
  if (count > 0) {
    store_.put(std::span(pages).first(count), std::span(bases).first(count), priority,
               KeyId::secret, line);
  }
  for (std::size_t index = 0; index < count; ++index) store_.end_merge(ready[index], bases[index]);
  if (home != nullptr) home->counters.merged += Pages{count};
  end(batch);
  return true;
}

void Merger::end(Batch& batch) {
  slots_.end_promise(batch.promised);
  transfers_.give_back(batch.transfer);
}

}  // namespace far
