#include "policies/fairness.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace far {

Priority parse_priority(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const std::size_t at = text.find_first_not_of(kBlanks);
  if (at == std::string_view::npos || at != text.find_last_not_of(kBlanks) || text[at] < '0' ||
      text[at] >= '0' + Priority::kLevels) {
    throw Error(R"("{}" is not a priority: give a number from 0, the lowest, to 7)",
                printable(text));
  }
  return {static_cast<std::uint8_t>(text[at] - '0')};
}

void FairQueue::set_priority(Client& client, Priority priority) {
  if (priority == client.priority_) return;
  const bool was_waiting = client.waiting_;
  remove(client);
  client.priority_ = priority;
  client.served_.reset();
  if (was_waiting) add(client);
}

std::uint64_t FairQueue::asked_in_last_epoch(const Client& client) const {
  if (client.epoch_ == epoch_) return client.asked_before_;
  return client.epoch_ + 1 == epoch_ ? client.asked_ : 0;
}

void FairQueue::ask(Client& client, std::uint64_t cost) const {
  if (client.epoch_ != epoch_) {
    client.asked_before_ = asked_in_last_epoch(client);
    client.asked_ = 0;
    client.epoch_ = epoch_;
  }
  client.asked_ += cost;
}

void FairQueue::add(Client& client) {
  if (std::exchange(client.waiting_, true)) return;
  Level& level = levels_[client.priority_.level];
  level.pass = std::max(level.pass, pass_);
  // A newcomer joins the next round, or a stream of newcomers could keep this one from ending.
  const std::uint64_t round_start = level.round * quantum_;
  client.served_ = std::max(client.served_.value_or(round_start + quantum_), round_start);
  level.waiting.push_back(&client);
  ++waiting_;
}

void FairQueue::remove(Client& client) {
  if (!std::exchange(client.waiting_, false)) return;
  std::erase(levels_[client.priority_.level].waiting, &client);
  --waiting_;
}

FairQueue::Client* FairQueue::next() {
  Level* chosen = nullptr;
  for (Level& level : levels_) {
    if (!level.waiting.empty() && (chosen == nullptr || level.pass <= chosen->pass))
      chosen = &level;
  }
  if (chosen == nullptr) return nullptr;
  const auto rank = [this](const Client* client) {
    return std::pair(client->served_.value_or(0) / quantum_, asked_in_last_epoch(*client));
  };
  Client* client = *std::ranges::min_element(chosen->waiting, {}, rank);
  chosen->round = rank(client).first;
  pass_ = chosen->pass;
  remove(*client);
  return client;
}

void FairQueue::charge(Client& client, std::uint64_t cost) {
  // A turn is never free, or one client could take them all.
  cost = std::max<std::uint64_t>(cost, 1);
  if (client.served_) *client.served_ += cost;
  const unsigned below_highest = Priority::highest().level - client.priority_.level;
  levels_[client.priority_.level].pass += cost << below_highest;
}

std::vector<std::uint32_t> grant_requests(std::uint32_t total,
                                          std::span<const RequestDemand> clients) {
  FairQueue queue(1);
  std::vector<FairQueue::Client> places(clients.size());
  for (std::size_t index = 0; index < clients.size(); ++index) {
    queue.set_priority(places[index], clients[index].priority);
    queue.ask(places[index], clients[index].requests);
    if (clients[index].requests > 0) queue.add(places[index]);
  }
  queue.end_epoch();

  std::vector<std::uint32_t> grants(clients.size());
  for (; total > 0 && !queue.empty(); --total) {
    FairQueue::Client& place = *queue.next();
    const auto index = static_cast<std::size_t>(&place - places.data());
    queue.charge(place, 1);
    if (++grants[index] < clients[index].requests) queue.add(place);
  }
  for (std::uint32_t& grant : grants) grant = std::max(grant + total, 1U);
  return grants;
}

}  // namespace far
