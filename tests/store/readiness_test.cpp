// How many copies a page gets by default, and whether the nodes can take one at all.

#include "tests/store/simulated_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;

std::size_t copies(const SimulatedUser& user) {
  const StoreStatus status = user.store->status();
  Bytes held;
  for (const NodeStatus& node : status.nodes) held += node.used;
  return held.count / to_bytes(status.used).count;
}

bool is_degraded(const SimulatedUser& user) {
  return user.store->status().short_of_replicas > Pages{};
}

TEST_CASE("by default a page has two copies if two nodes are known, and one node is not degraded") {
  const std::size_t nodes = GENERATE(1, 2, 4);
  SimulatedUser user(nodes, kAutoReplicas);
  user.start_with(mib(5));
  CHECK(copies(user) == std::min<std::size_t>(nodes, 2));
  CHECK(user.store->status().copied == Pages{});
}

TEST_CASE("pages get their second copy when a name comes to stand for a second node") {
  SimulatedUser user(1, kAutoReplicas);
  const auto pages = user.start_with(mib(5));
  user.cluster.add_node();
  user.wait_until([&] { return copies(user) == 2 && !is_degraded(user); });
  user.cluster.kill(user.cluster.nodes[0]);
  CHECK(user.read(pages));
  user.wait(60s);
  CHECK(is_degraded(user));
}

TEST_CASE("a restart keeps both copies, also while no name resolves") {
  SimulatedUser user(2, kAutoReplicas);
  const auto pages = user.start_with(mib(5));
  if (GENERATE(false, true)) user.cluster.dns.clear();
  user.start(pages);
  user.wait(10s);
  CHECK(copies(user) == 2);
  CHECK(user.store->status().copied == Pages{});
}

TEST_CASE("a second node that is down, or whose name does not resolve, is known and missed") {
  SimulatedUser user(1, kAutoReplicas);
  if (GENERATE(false, true)) {
    user.cluster.kill(user.cluster.add_node());
  } else {
    user.options.memnodes.emplace_back("absent.test:7000");
  }
  user.start();
  const auto pages = user.write(Pages{16});
  user.wait(5s);
  CHECK(is_degraded(user));
  CHECK(user.read(pages));
}

TEST_CASE("a node of another pool, or a second address, is no second node") {
  SimulatedUser user(2, kAutoReplicas);
  user.options.reserved_pool = "gold";
  const std::string other = GENERATE("gold", "theirs", "");
  if (other.empty()) {
    user.cluster.nodes[1].incarnation = user.cluster.nodes[0].incarnation;
  } else {
    user.cluster.nodes[1].pool = other;
  }
  user.start_with(mib(1));
  CHECK(copies(user) == 1);
}

TEST_CASE("a reserved page has its second copy in the common pool, once that has room") {
  SimulatedUser user(2, kAutoReplicas);
  user.cluster.nodes[0].pool = user.options.reserved_pool = "gold";
  user.cluster.nodes[1].capacity = {};
  user.priority = Priority::highest();
  user.start();
  REQUIRE(user.write(kChunkPages).size() == kChunkPages.count);
  user.wait(1s);
  CHECK(is_degraded(user));
  user.cluster.nodes[1].capacity = mib(64);
  user.wait_until_healthy();
  CHECK(copies(user) == 2);
}

TEST_CASE("one of two nodes can be drained by default, and undoing that brings its copies back") {
  SimulatedUser user(2, kAutoReplicas);
  const auto pages = user.start_with(mib(5));
  const std::string& address = user.cluster.nodes[0].address;
  REQUIRE_FALSE(user.store->drain(address));
  user.wait_until([&] { return user.node(0).drain == DrainState::done; });
  CHECK(user.store->why_not_drain(user.cluster.nodes[1].address));
  REQUIRE_FALSE(user.store->undrain(address));
  user.start(pages);
  user.wait_until([&] { return copies(user) == 2 && !is_degraded(user); });
  user.cluster.kill(user.cluster.nodes[1]);
  CHECK(user.read(pages));
}

TEST_CASE("a drain can be undone at any moment, with nothing lost") {
  const std::uint64_t seed = GENERATE(range(1, 13));
  const std::size_t replicas = 1 + seed % 2;
  SimulatedUser user(replicas + 1, replicas, seed);
  auto pages = user.start_with(mib(6));
  const std::string& address = user.cluster.nodes[0].address;
  REQUIRE_FALSE(user.store->drain(address));
  user.wait(std::chrono::microseconds(user.cluster.pick(5000)));
  std::ranges::copy(user.write(Pages{64}), std::back_inserter(pages));
  REQUIRE_FALSE(user.store->undrain(address));
  user.wait(5s);
  CHECK(user.node(0).drain == DrainState::none);
  CHECK(copies(user) == replicas);
  CHECK(user.read(pages));
}

TEST_CASE("the drain of a node that is stopping cannot be undone") {
  SimulatedUser user(1);
  user.cluster.nodes[0].draining = true;
  user.start();
  user.wait(1s);
  CHECK_THAT(user.store->undrain(SimulatedCluster::kName).value_or(""), Contains("told to stop"));
  CHECK_THAT(user.store->undrain("other:1").value_or(""), Contains("there is no node"));
}

TEST_CASE("a store says why no node can take a page, for as long as none can") {
  using Spoil = void (*)(SimulatedNode&);
  const auto [spoil, cause] = GENERATE(table<Spoil, std::string>({
      {+[](SimulatedNode& node) { node.alive = false; }, "is down"},
      {+[](SimulatedNode& node) { node.capacity = mib(1); }, "is full"},
      {+[](SimulatedNode& node) { node.draining = true; }, "is draining"},
      {+[](SimulatedNode& node) { node.pool = "theirs"; }, R"(is in the pool "theirs")"},
  }));
  SimulatedUser user(1);
  spoil(user.cluster.nodes[0]);
  user.start();
  user.wait(1s);
  CHECK_THAT(user.store->status().why_no_room, Contains(user.node(0).address + " " + cause));
  user.cluster.add_node();
  user.wait_until([&] { return user.store->status().why_no_room.empty(); });
  CHECK(user.write(Pages{1}).size() == 1);
}

TEST_CASE("leased slots are room until they are used, and each replica needs a node with room") {
  SimulatedUser user(2, kAutoReplicas);
  user.cluster.nodes[1].capacity = mib(2);
  user.start_with(mib(1));
  CHECK(user.store->status().why_no_room.empty());
  user.write(to_pages(mib(2)));
  CHECK_THAT(user.store->status().why_no_room,
             Contains("needs 2 nodes") && Contains(user.node(1).address + " is full"));
}

}  // namespace
}  // namespace far::testing
