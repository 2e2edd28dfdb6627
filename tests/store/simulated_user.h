#pragma once

#include <cstdlib>

#include "base/log.h"
#include "tests/store/simulated_cluster.h"
#include "tests/store/store_user.h"

namespace far::testing {

/// A store with small slabs on a simulated cluster. FAR_TEST_LOG=1 shows its log.
class SimulatedUser : public StoreUser {
 public:
  explicit SimulatedUser(std::size_t nodes, std::size_t replicas = 1, std::uint64_t seed = 1)
      : cluster(seed) {
    log::start("store",
               std::getenv("FAR_TEST_LOG") != nullptr ? log::Level::debug : log::Level::none);
    while (cluster.nodes.size() < nodes) cluster.add_node();
    options = {.state_dir = directory_.path,
               .memnodes = {SimulatedCluster::kName},
               .replicas = replicas,
               .slab_size = mib(2),
               .write_buffer = mib(2)};
  }
  SimulatedUser(const SimulatedUser&) = delete;
  SimulatedUser& operator=(const SimulatedUser&) = delete;
  ~SimulatedUser() override { store.reset(); }

  Instant now() const override { return cluster.now(); }

  /// Starts, lets the nodes connect, and puts `size` on them.
  std::vector<Stored> start_with(Bytes size) {
    start();
    wait(std::chrono::milliseconds(50));
    std::vector<Stored> pages = write(to_pages(size));
    wait_until_healthy();
    return pages;
  }

  /// Empty if the store does not know the node.
  NodeStatus node(std::size_t index) const {
    for (const NodeStatus& entry : store->status().nodes) {
      if (entry.address == cluster.nodes[index].address) return entry;
    }
    return {};
  }

  SimulatedCluster cluster;

 private:
  std::unique_ptr<NodeStore> open() override { return cluster.open_store(options); }
  void sleep_until(Instant deadline) override { cluster.sleep_until(deadline); }

  TemporaryDirectory directory_;
};

}  // namespace far::testing
