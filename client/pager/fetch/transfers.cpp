#include "client/pager/fetch/transfers.h"

namespace far {

Transfers::Transfers() : stocks_{{{Pages{1}, 768}, {Pages{32}, 104}, {kChunkPages, 16}}} {
  Pages total;
  for (const Stock& stock : stocks_) total += stock.size * stock.count;
  memory_ = Mapping::huge(to_bytes(total));

  std::byte* next = memory_.data();
  for (Stock& stock : stocks_) {
    stock.first = static_cast<TransferId>(transfers_.size());
    for (TransferId made = 0; made < stock.count; ++made) {
      transfers_.push_back({.buffer = next});
      next += to_bytes(stock.size).count;
      stock.free.push_back(stock.first + stock.count - 1 - made);
    }
  }
}

std::size_t Transfers::stock_for(Pages size) const {
  std::size_t index = 0;
  while (stocks_[index].size < size) ++index;
  return index;
}

std::optional<TransferId> Transfers::take(Pages size, Urgency urgency, const Job* job) {
  Stock& stock = stocks_[stock_for(size)];
  if (stock.free.size() <= (urgency == Urgency::demand ? 0 : stock.count / 8)) return {};
  const TransferId id = stock.free.back();
  if (job != nullptr && job->quota.account.is_limited()) {
    std::uint32_t& held = stock.held_by_user[job->user];
    if (held >= stock.free.size() * 3) return {};
    transfers_[id].tally = &++held;
  }
  stock.free.pop_back();
  return id;
}

void Transfers::give_back(TransferId id) {
  if (transfers_[id].tally != nullptr) --*transfers_[id].tally;
  transfers_[id] = {.buffer = transfers_[id].buffer};
  for (Stock& stock : stocks_) {
    if (id >= stock.first && id < stock.first + stock.count) stock.free.push_back(id);
  }
}

std::optional<TransferId> Transfers::oldest_held(Pages size) const {
  const Stock& stock = stocks_[stock_for(size)];
  std::optional<TransferId> oldest;
  for (TransferId id = stock.first; id < stock.first + stock.count; ++id) {
    if (transfers_[id].state != Transfer::State::held) continue;
    if (!oldest || transfers_[id].held_since < transfers_[*oldest].held_since) oldest = id;
  }
  return oldest;
}

}  // namespace far
