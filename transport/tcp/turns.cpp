#include "transport/tcp/turns.h"

#include "transport/tcp/connection.h"

namespace far::transport::tcp {

void Turns::wait(Host& host, Connection& connection, bool urgent) {
  (urgent ? host.urgent : host.bulk).push(&connection);
  queue_.add(host);
}

void Turns::leave(Host& host, const Connection& connection) {
  const auto is_it = [&](const Connection* other) { return other == &connection; };
  host.urgent.erase_if(is_it);
  host.bulk.erase_if(is_it);
  if (host.urgent.empty() && host.bulk.empty()) queue_.remove(host);
}

void Turns::forget(const Host& host) {
  if (last_asker_ == &host) last_asker_ = nullptr;
}

bool Turns::serve_waiting(Instant now) {
  if (now >= epoch_end_) {
    epoch_end_ = now + kEpoch;
    queue_.end_epoch();
    quiet_epochs_ = std::min(quiet_epochs_ + 1, kEpochsOfContention);
  }
  // Serving all who wait would give each the same, and keep a new request waiting for all of them.
  Bytes started;
  while (started < kQuantum && !queue_.empty()) {
    auto& host = *static_cast<Host*>(queue_.next());
    queue_.charge(host, (std::exchange(host.owed, {}) + kCallCost).count);
    const bool bulk = host.urgent.empty() || (host.bulk_is_next && !host.bulk.empty());
    host.bulk_is_next = !bulk;
    started += (bulk ? host.bulk : host.urgent).pop()->take_turn() + kCallCost;
    if (!host.urgent.empty() || !host.bulk.empty()) queue_.add(host);
    // Its host may want the next turn too, but can say so only once this call has ended.
    if (bulk) break;
  }
  return started > Bytes{};
}

}  // namespace far::transport::tcp
