// What a host makes of nodes that it shares: pools, and grants of requests.

#include "tests/store/simulated_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

/// Node 0 is common, and node 1 reserved.
class TwoPools : public SimulatedUser {
 public:
  TwoPools(Bytes common, Bytes reserved, std::size_t replicas = 1) : SimulatedUser(0, replicas) {
    cluster.add_node(common);
    cluster.add_node(reserved).pool = options.reserved_pool = "gold";
    start();
    wait(50ms);
  }

  /// Returns how much the store took.
  Bytes write_as(std::uint8_t level, Bytes size) {
    priority = {level};
    const std::vector<Stored> written = write(to_pages(size));
    pages.insert(pages.end(), written.begin(), written.end());
    wait_until([&] { return store->status().buffered == Pages{}; });
    return to_bytes(Pages{written.size()});
  }

  std::vector<Stored> pages;
};

TEST_CASE("a host uses only the nodes of the pools that it names") {
  SimulatedUser user(3);
  user.cluster.nodes[1].pool = "east";
  user.cluster.nodes[2].pool = "west";
  const bool named = GENERATE(false, true);
  if (named) user.options.pools = {"east", "west"};
  CHECK(user.read(user.start_with(mib(8))));
  CHECK(user.node(0).used == (named ? Bytes{} : mib(8)));
  CHECK((user.node(1).used > Bytes{}) == named);
  CHECK((user.node(2).used > Bytes{}) == named);
  CHECK(user.node(2).pool == "west");
}

TEST_CASE("a host whose pools have no node is full at once") {
  SimulatedUser user(1);
  user.cluster.nodes[0].pool = "east";
  const Instant start = user.now();
  CHECK(user.start_with(mib(1)).empty());
  CHECK(user.now() - start < 1s);
}

TEST_CASE("high-priority jobs fill the reserved pool, and then overflow into the common one") {
  TwoPools user(mib(8), mib(4));
  REQUIRE(user.write_as(6, mib(4)) == mib(4));
  CHECK(user.node(0).used == Bytes{});
  CHECK(user.write_as(7, mib(20)) == mib(8));
  CHECK(user.node(0).used == mib(8));
  CHECK(user.read(user.pages));
}

TEST_CASE("pages with short lines keep to their pools too, and get tags in either") {
  TwoPools user(mib(8), mib(4));
  user.line = Bytes{256};
  REQUIRE(user.write_as(5, mib(1)) == mib(1));
  CHECK(user.node(1).used == Bytes{});
  const Bytes common = user.node(0).used;
  REQUIRE(user.write_as(6, mib(3)) == mib(3));
  CHECK(user.node(0).used == common);
  REQUIRE(user.write_as(6, mib(3)) == mib(3));
  CHECK(user.node(0).used > common);
  CHECK(user.read_by_line(user.pages));
}

TEST_CASE("other jobs never get the reserved pool, even when theirs is full or fard restarts") {
  TwoPools user(mib(4), mib(8));
  REQUIRE(user.write_as(6, mib(1)) == mib(1));
  if (GENERATE(false, true)) user.start(user.pages);
  // A new store gives its empty slabs back, and is full until it hears that there is room again.
  const Bytes at_once = user.write_as(5, mib(20));
  user.wait(2s);
  CHECK(at_once + user.write_as(5, mib(20)) == mib(4));
  CHECK(user.node(1).used == mib(1));
  CHECK_FALSE(user.store->full({6}));
  CHECK(user.write_as(6, mib(20)) == mib(7));
  CHECK(user.read(user.pages));
}

TEST_CASE("high-priority jobs go on in the common pool when the reserved one is down") {
  TwoPools user(mib(8), mib(8));
  user.cluster.kill(user.cluster.nodes[1]);
  const Instant start = user.now();
  CHECK(user.write_as(7, mib(4)) == mib(4));
  CHECK(user.now() - start < 5s);
  CHECK(user.read(user.pages));
}

TEST_CASE("high-priority jobs go on in the reserved pool while the common one hangs") {
  TwoPools user(mib(16), mib(16));
  user.store->want_free_slots(to_pages(mib(4)));
  user.wait(1s);
  SimulatedCluster::stop(user.cluster.nodes[0]);
  user.put(user.store->free_buffers().count);
  // Before the node is given up, and after.
  user.wait(GENERATE(0s, 100s));
  user.priority = {7};
  const Instant start = user.now();
  const auto pages = user.write(to_pages(mib(6)));
  CHECK(pages.size() == to_pages(mib(6)).count);
  CHECK(user.read(pages));
  CHECK(user.now() - start < 1s);
}

TEST_CASE("slots that the reserved pool offered are honoured there, after its link has broken") {
  TwoPools user(mib(2), mib(8));
  user.write_as(3, mib(2));
  user.priority = {7};
  user.store->want_free_slots(kChunkPages, user.priority);
  user.wait(1s);
  user.cluster.break_links(user.cluster.nodes[1]);
  user.wait_until([&] { return user.store->free_slots(user.priority) == Pages{}; });
  const auto pages = user.put(100);
  user.wait_until_healthy();
  CHECK(user.node(1).used == to_bytes(Pages{100}));
  CHECK(user.read(pages));
}

TEST_CASE("pages leave a pool that their host no longer names") {
  TwoPools user(mib(16), mib(16));
  user.write_as(7, mib(1));
  user.options.reserved_pool.clear();
  user.start(user.pages);
  user.write_as(3, mib(3));
  user.wait_until([&] { return user.cluster.nodes[1].leased() == Bytes{}; });
  CHECK(user.node(1).written == Bytes{});
  CHECK(user.node(1).drain == DrainState::none);
  CHECK(user.read(user.pages));
}

TEST_CASE("a slab is not offered to all while the pool of one of its nodes is unknown") {
  TwoPools user(mib(16), mib(16), 2);
  user.write_as(7, mib(1));
  SimulatedCluster::stop(user.cluster.nodes[1]);
  user.start(user.pages);
  user.wait(100ms);
  user.write_as(3, mib(1));
  user.cluster.resume(user.cluster.nodes[1]);
  user.wait(10s);
  CHECK(user.node(1).used <= mib(1));
  CHECK(user.read(user.pages));
}

TEST_CASE("a replica that the reserved pool has no node for goes to the common one") {
  TwoPools user(mib(16), mib(16), 2);
  REQUIRE(user.write_as(7, mib(2)) == mib(2));
  user.wait_until_healthy();
  user.cluster.kill(user.cluster.nodes[GENERATE(0, 1)]);
  CHECK(user.read(user.pages));
}

TEST_CASE("a drained node of the reserved pool hands its pages to the common one, but not back") {
  TwoPools user(mib(16), mib(16));
  user.write_as(7, mib(2));
  user.write_as(3, mib(2));
  CHECK(user.store->drain(user.cluster.nodes[0].address).has_value());
  REQUIRE_FALSE(user.store->drain(user.cluster.nodes[1].address).has_value());
  user.wait_until([&] { return user.node(1).drain == DrainState::done; });
  CHECK(user.node(0).used == mib(4));
  CHECK(user.read(user.pages));
}

TEST_CASE("a pool cannot be both common and reserved") {
  SimulatedUser user(1);
  user.options.reserved_pool = "common";
  CHECK_THROWS_WITH(user.start(), Catch::Contains("--reserved-pool common is also a --pool"));
}

TEST_CASE("a host tells a node what its RDMA link wants, and keeps to what is granted") {
  SimulatedUser user(1);
  SimulatedNode& node = user.cluster.nodes[0];
  const bool rdma = GENERATE(false, true);
  user.cluster.host_has_rdma = node.has_rdma = rdma;
  user.start_with(mib(2));
  node.requests_granted = 5;
  user.wait(2s);
  CHECK((node.requests_wanted > 0) == rdma);
  CHECK(node.requests_kept_to == (rdma ? 5 : 0));
}

}  // namespace
}  // namespace far::testing
