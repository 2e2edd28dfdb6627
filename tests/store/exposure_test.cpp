// By default, no plain page reaches a node that is not in this machine's RAM, by any way.

#include <algorithm>
#include <cstring>

#include "tests/store/simulated_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

class MarkingUser : public SimulatedUser {
 public:
  explicit MarkingUser(std::size_t nodes, std::size_t replicas = 1, std::uint64_t seed = 1)
      : SimulatedUser(nodes, replicas, seed) {
    marker = "a marker in every page";
  }

  std::size_t plain_pages_on(const SimulatedNode& node) const {
    std::size_t count = 0;
    for (const auto& [id, session] : node.sessions) {
      for (const auto& [slab, memory] : session.slabs) {
        for (std::size_t at = 0; at < memory.bytes().size(); at += kPageSize) {
          if (std::memcmp(&memory.bytes()[at], marker.data(), marker.size()) == 0) ++count;
        }
      }
    }
    return count;
  }

  /// In a file, or on another machine.
  static void make_unsafe(SimulatedNode& node, bool by_file) {
    node.file_backed = by_file;
    node.on_this_machine = by_file;
  }

  SimulatedNode& add_unsafe_node(bool by_file) {
    SimulatedNode& node = cluster.add_node();
    make_unsafe(node, by_file);
    wait_until([&] { return this->node(cluster.nodes.size() - 1).health == NodeHealth::up; });
    return node;
  }
};

TEST_CASE("only a node in this machine's RAM gets plain pages, unless a flag says otherwise") {
  MarkingUser user(1);
  SimulatedNode& node = user.cluster.nodes[0];
  node.on_this_machine = GENERATE(false, true);
  node.file_backed = GENERATE(false, true);
  const Encryption wanted = GENERATE(Encryption::automatic, Encryption::always, Encryption::never);
  user.options.encryption = wanted;
  const auto pages = user.start_with(kib(64));
  const bool plain = wanted == Encryption::never ||
                     (wanted == Encryption::automatic && node.on_this_machine && !node.file_backed);
  CHECK(user.plain_pages_on(node) == (plain ? pages.size() : 0));
  CHECK(user.store->encrypts() == !plain);
  CHECK(std::filesystem::exists(user.options.state_dir / "seals") == !plain);
  CHECK(user.read(pages));
}

TEST_CASE("plain pages are sealed as a rebuild or a drain copies them, and either form is read") {
  const bool drains = GENERATE(false, true);
  MarkingUser user(1, drains ? 1 : kAutoReplicas);
  const auto pages = user.start_with(mib(3));
  REQUIRE(user.plain_pages_on(user.cluster.nodes[0]) == pages.size());
  const SimulatedNode& unsafe = user.add_unsafe_node(GENERATE(false, true));
  if (drains) REQUIRE_FALSE(user.store->drain(user.cluster.nodes[0].address));
  user.wait(5s);
  REQUIRE(user.node(1).used == mib(3));
  CHECK(user.plain_pages_on(unsafe) == 0);
  CHECK(user.read(pages));
  user.cluster.kill(user.cluster.nodes[0]);
  user.start(pages);
  CHECK(user.read(pages));
  CHECK(user.node(1).bad_pages == 0);
}

TEST_CASE("a page that was sealed late is sealed alike for its next copy, by the next daemon") {
  MarkingUser user(1);
  const auto pages = user.start_with(kib(64));
  user.options.replicas = 3;
  user.start(pages);
  SimulatedNode& second = user.add_unsafe_node(false);
  user.wait(5s);
  user.start(pages);
  SimulatedCluster::stop(second);
  SimulatedNode& third = user.add_unsafe_node(false);
  user.wait(5s);
  CHECK(user.plain_pages_on(third) == 0);
  user.cluster.resume(second);
  user.cluster.kill(user.cluster.nodes[0]);
  user.cluster.kill(GENERATE(false, true) ? second : third);
  CHECK(user.read(pages));
}

TEST_CASE("plain pages are sealed as tiering moves them to a file") {
  MarkingUser user(1);
  user.cluster.nodes[0].capacity = mib(8);
  user.options.tier_epoch = 1s;
  const auto pages = user.start_with(mib(8));
  const SimulatedNode& file = user.add_unsafe_node(true);
  user.wait_until([&] { return user.store->status().copied >= kChunkPages; });
  CHECK(user.plain_pages_on(file) == 0);
  CHECK(user.read(pages));
}

TEST_CASE("pages that wait for a node are sealed if it comes back elsewhere, or in a file") {
  MarkingUser user(1);
  SimulatedNode& node = user.cluster.nodes[0];
  user.release(user.start_with(kib(4)));
  SimulatedCluster::stop(node);
  // More than one batch, so that they take turns to be sealed.
  const auto pages = user.put(400);
  user.wait(100ms);
  REQUIRE(user.store->status().buffered == Pages{pages.size()});
  user.cluster.restart(node);
  MarkingUser::make_unsafe(node, GENERATE(false, true));
  user.cluster.resume(node);
  if (GENERATE(false, true)) user.start(pages);
  user.wait_until_healthy();
  REQUIRE(user.node(0).used == to_bytes(Pages{pages.size()}));
  CHECK(user.plain_pages_on(node) == 0);
  CHECK(user.read(pages));
}

TEST_CASE("a node gets nothing for as long as the seals that it needs cannot be made") {
  MarkingUser user(1, kAutoReplicas);
  const auto pages = user.start_with(kib(64));
  std::filesystem::create_directory(user.options.state_dir / "seals");
  SimulatedNode& file = user.cluster.add_node();
  file.file_backed = true;
  user.wait(10s);
  CHECK_THAT(user.node(1).problem, Catch::Contains("must be encrypted"));
  CHECK(file.leased() == Bytes{});
  CHECK(user.read(pages));
  std::filesystem::remove(user.options.state_dir / "seals");
  user.wait_until_healthy();
  CHECK(user.node(1).used == kib(64));
  CHECK(user.plain_pages_on(file) == 0);
}

TEST_CASE("however nodes and the daemon come and go, no plain page leaks and none is lost") {
  const std::uint64_t seed = GENERATE(range(1, 13));
  CAPTURE(seed);
  MarkingUser user(3, 2, seed);
  SimulatedCluster& cluster = user.cluster;
  auto pages = user.start_with(kib(256));
  for (int round = 0; round < 10; ++round) {
    std::ranges::copy(user.write(Pages{1 + cluster.pick(64)}), std::back_inserter(pages));
    SimulatedNode& changed = cluster.nodes[cluster.pick(3)];
    cluster.restart(changed);
    changed.file_backed = cluster.pick(3) == 0;
    changed.on_this_machine = cluster.pick(3) != 0;
    user.wait(std::chrono::microseconds(cluster.pick(50'000)));
    if (cluster.pick(2) == 0) user.start(pages);
    user.wait(3s);
    user.wait_until_healthy();
    REQUIRE(user.read(pages));
    for (const SimulatedNode& node : cluster.nodes) {
      if (node.file_backed || !node.on_this_machine) REQUIRE(user.plain_pages_on(node) == 0);
    }
  }
}

}  // namespace
}  // namespace far::testing
