#include "transport/tcp/host_scheduler.h"

#include <algorithm>
#include <utility>

namespace far::transport::tcp {

void HostScheduler::wait(Host& host, TurnTaker& connection, bool urgent) {
  (urgent ? host.urgent : host.bulk).push(&connection);
  waiters_.push({&host, &connection, now_});
  queue_.add(host);
}

void HostScheduler::leave(Host& host, const TurnTaker& connection) {
  const auto is_it = [&](const TurnTaker* other) { return other == &connection; };
  host.urgent.erase_if(is_it);
  host.bulk.erase_if(is_it);
  waiters_.erase_if([&](const Waiter& waiter) { return is_it(waiter.connection); });
  if (host.urgent.empty() && host.bulk.empty()) queue_.remove(host);
}

void HostScheduler::forget(const Host& host) {
  if (last_asker_ == &host) last_asker_ = nullptr;
}

Bytes HostScheduler::give_turn(Host& host, TurnTaker& connection) {
  leave(host, connection);
  return connection.take_turn();
}

bool HostScheduler::serve_waiting() {
  if (now_ >= epoch_end_) {
    epoch_end_ = now_ + kEpoch;
    queue_.end_epoch();
    quiet_epochs_ = std::min(quiet_epochs_ + 1, kEpochsOfContention);
  }
  if (waiters_.empty()) return false;
  const Waiter oldest = waiters_.front();
  last_was_overdue_ = !last_was_overdue_ && now_ - oldest.since > kLongWait;
  if (last_was_overdue_) {
    give_turn(*oldest.host, *oldest.connection);
    return true;
  }
  // Serving all who wait would give each the same, and keep a new request waiting for all of them.
  for (Bytes started; started < kQuantum && !queue_.empty();) {
    auto& host = *static_cast<Host*>(queue_.next());
    // Turns that were overdue must not add up to a debt.
    queue_.charge(host, (std::min(std::exchange(host.owed, {}), kQuantum * 2) + kCallCost).count);
    queue_.add(host);
    const bool bulk = host.urgent.empty() || (host.bulk_is_next && !host.bulk.empty());
    host.bulk_is_next = !bulk;
    started += give_turn(host, *(bulk ? host.bulk : host.urgent).front()) + kCallCost;
    // Its host may want the next turn too, but can say so only once this call has ended.
    if (bulk) break;
  }
  return true;
}

}  // namespace far::transport::tcp
