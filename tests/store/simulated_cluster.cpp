#include "tests/store/simulated_cluster.h"

#include <algorithm>

#include "client/store/mover_threads.h"
#include "client/store/store.h"

namespace far::testing {

using namespace std::chrono_literals;

Bytes SimulatedNode::leased() const {
  Bytes total;
  for (const auto& [id, session] : sessions) {
    for (const auto& [slab, memory] : session.slabs) total += Bytes{memory.bytes().size()};
  }
  return total;
}

SimulatedCluster::SimulatedCluster(std::uint64_t seed) : random_(seed) {}

SimulatedNode& SimulatedCluster::add_node(Bytes capacity, const std::string& zone) {
  const std::string address = "192.0.2." + std::to_string(nodes.size() + 1) + ":7000";
  dns[kName].push_back(address);
  return nodes.emplace_back(SimulatedNode{
      .address = address, .zone = zone, .capacity = capacity, .incarnation = random_()});
}

std::unique_ptr<NodeStore> SimulatedCluster::open_store(const StoreOptions& options) {
  ++stores_opened;
  return std::make_unique<store::Store>(
      options,
      store::Environment{
          .control = make_simulated_control(*this),
          .make_driver =
              [this](transport::Kind kind) { return make_simulated_driver(*this, kind); },
          .movers = has_real_movers ? store::start_movers(options.movers, {})
                                    : std::make_unique<SimulatedMovers>(*this, options.movers),
          .random = [this] { return random_(); },
          .now = now_});
}

void SimulatedCluster::sleep_until(Instant deadline) {
  deadline = std::max(deadline, now_ + 1us);
  woken_ = false;
  while (!events_.empty() && events_.begin()->first <= deadline) {
    auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
    if (woken_) return;
  }
  now_ = deadline;
}

void SimulatedCluster::later(std::function<void()> action, Duration extra) {
  const std::uint64_t longest_us = pick(50) == 0 ? 5000 : 50;
  events_.emplace(now_ + extra + std::chrono::microseconds(1 + pick(longest_us)),
                  std::move(action));
}

void SimulatedCluster::at_node(SimulatedNode& node, std::function<void()> action) {
  later(
      [&node, action = std::move(action)] {
        if (node.stopped) return node.held_back.push_back(action);
        action();
      },
      node.slowness);
}

SimulatedNode* SimulatedCluster::find(const std::string& address) {
  const auto found = std::ranges::find(nodes, address, &SimulatedNode::address);
  return found == nodes.end() ? nullptr : &*found;
}

void SimulatedCluster::kill(SimulatedNode& node) {
  node.alive = false;
  node.sessions.clear();
  break_links(node);
  resume(node);
}

void SimulatedCluster::restart(SimulatedNode& node) {
  kill(node);
  node.alive = true;
  node.draining = false;
  node.incarnation = random_();
}

void SimulatedCluster::resume(SimulatedNode& node) {
  node.stopped = false;
  for (auto& action : std::exchange(node.held_back, {})) at_node(node, std::move(action));
}

void SimulatedCluster::break_links(SimulatedNode& node) {
  ++node.link_era;
  later([this] { wake(); });
}

void SimulatedCluster::corrupt(SimulatedNode& node, std::uint64_t one_in) {
  for (auto& [id, session] : node.sessions) {
    for (auto& [slab, memory] : session.slabs) {
      for (std::size_t start = 0; start < memory.bytes().size(); start += kPageSize) {
        if (pick(one_in) == 0) memory.bytes()[start + pick(kPageSize)] ^= std::byte{1} << pick(8);
      }
    }
  }
}

}  // namespace far::testing
