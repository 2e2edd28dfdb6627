// Changing between RDMA and TCP.

#include <algorithm>

#include "tests/store/simulated_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

struct RdmaUser : SimulatedUser {
  explicit RdmaUser(std::size_t count = 1, std::uint64_t seed = 1)
      : SimulatedUser(count, count, seed) {
    cluster.host_has_rdma = true;
    for (SimulatedNode& each : cluster.nodes) each.has_rdma = true;
  }

  SimulatedNode& first() { return cluster.nodes[0]; }
  bool uses(const std::string& transport) const { return node(0).transport == transport; }
  bool was_undisturbed() const {
    const StoreStatus status = store->status();
    return node(0).link_failures == 0 && status.failovers == 0 && status.copied == Pages{};
  }
};

TEST_CASE("a node that cannot lock a slab lends it over TCP, and RDMA returns when it can") {
  const std::size_t replicas = GENERATE(1, 2);
  const Bytes lockable = GENERATE(Bytes{}, mib(6));
  RdmaUser user(replicas, GENERATE(range(1, 4)));
  user.first().lockable = lockable;
  auto pages = user.start_with(mib(12));
  REQUIRE(pages.size() == to_pages(mib(12)).count);
  CHECK(user.uses("tcp"));
  user.wait(20s);
  CHECK(user.uses("tcp"));
  CHECK(user.read(pages));

  // Pages come and go, and slabs with them, while it switches.
  user.first().lockable = gib(1);
  const std::uint64_t greetings = user.first().rdma_greetings;
  user.wait_until([&] { return user.first().rdma_greetings > greetings; });
  for (int round = 0; round < 6; ++round) {
    std::ranges::copy(user.write(Pages{400}), std::back_inserter(pages));
    CHECK(user.read(std::span(pages).first(64)));
  }
  user.wait_until([&] { return user.uses("rdma"); }, 2s);
  user.wait_until_healthy();
  CHECK(user.read(pages));
  CHECK(user.was_undisturbed());
}

TEST_CASE("a request that is in flight at a switch ends on the old link") {
  RdmaUser user;
  user.first().rdma_broken = true;
  user.start_with(mib(1));
  user.first().rdma_broken = false;
  user.wait(900ms);
  user.first().slowness = 400ms;
  const auto pages = user.put(16);
  user.wait(1ms);
  user.first().slowness = {};
  REQUIRE(user.uses("tcp"));
  user.wait_until([&] { return user.uses("rdma"); });
  REQUIRE(user.store->status().buffered == Pages{16});
  user.wait_until_healthy();
  CHECK(user.read(pages));
  CHECK(user.was_undisturbed());
}

TEST_CASE("where pages fail over RDMA they move over TCP, and RDMA is tried ever less often") {
  RdmaUser user;
  user.first().rdma_fails_requests = true;
  const auto pages = user.start_with(mib(1));
  CHECK(user.uses("tcp"));
  for (int round = 0; round < 300; ++round) {
    user.wait(2s);
    REQUIRE(user.read(std::span(pages).first(1)));
  }
  CHECK(user.first().rdma_greetings > 5);
  CHECK(user.first().rdma_greetings < 12);

  user.first().rdma_fails_requests = false;
  user.wait_until([&] { return user.uses("rdma"); }, 301s);
  CHECK(user.read(pages));
  CHECK(user.uses("rdma"));
}

TEST_CASE("where pages fail over RDMA, TCP is used as soon as it is back") {
  RdmaUser user;
  user.start_with(mib(1));
  user.first().rdma_fails_requests = user.first().tcp_broken = true;
  const auto pages = user.put(16);
  user.wait(2s);
  REQUIRE(user.uses("rdma"));
  user.first().tcp_broken = false;
  user.wait_until([&] { return user.uses("tcp"); }, 5s);
  user.wait_until_healthy();
  CHECK(user.read(pages));
}

TEST_CASE("a late write over RDMA cannot land on a newer page that went over TCP") {
  RdmaUser user;
  user.start_with(kib(4));
  user.first().slowness = 900ms;
  const auto old = user.put(64);
  user.wait(1ms);
  user.first().slowness = {};
  user.first().rdma_broken = true;
  user.cluster.break_links(user.first());
  user.wait_until_healthy();
  REQUIRE(user.uses("tcp"));
  user.release(old);
  // So that it must use the old slots again.
  user.first().capacity = user.first().leased();
  const auto pages = user.write(user.store->free_slots());
  REQUIRE(std::ranges::count(pages, old[0].slot, &Stored::slot) == 1);
  user.wait(2s);
  CHECK(user.read(pages));
}

TEST_CASE("a device that appears late is used, at either end") {
  RdmaUser user;
  bool& has_device = GENERATE(true, false) ? user.cluster.host_has_rdma : user.first().has_rdma;
  has_device = false;
  const auto pages = user.start_with(mib(4));
  user.wait(1min);
  REQUIRE(user.uses("tcp"));
  has_device = true;
  user.wait_until([&] { return user.uses("rdma"); }, 7s);
  CHECK(user.read(pages));
  CHECK(user.was_undisturbed());
}

TEST_CASE("a node that loses its device is not tried over RDMA until it has one again") {
  RdmaUser user;
  user.first().rdma_broken = true;
  const auto pages = user.start_with(mib(1));
  user.first().has_rdma = false;
  user.wait(2s);
  const std::uint64_t greetings = user.first().rdma_greetings;
  user.wait(1min);
  CHECK(user.first().rdma_greetings == greetings);
  user.first().has_rdma = true;
  user.first().rdma_broken = false;
  user.wait_until([&] { return user.uses("rdma"); }, 3s);
  CHECK(user.read(pages));
}

TEST_CASE("a node's new device gives new keys") {
  RdmaUser user;
  user.options.transport = GENERATE(TransportChoice::automatic, TransportChoice::rdma);
  const auto pages = user.start_with(mib(4));
  ++user.first().device;
  CHECK(user.read(pages));
  CHECK(user.node(0).link_failures == 1);
  CHECK(user.uses("rdma"));
}

TEST_CASE("with no TCP to turn to, a node lends what it can lock, and says why no more") {
  RdmaUser user;
  user.first().lockable = mib(4);
  if (GENERATE(true, false)) {
    user.options.transport = TransportChoice::rdma;
  } else {
    user.first().tcp_broken = true;
  }
  const auto pages = user.start_with(mib(8));
  CHECK(pages.size() == to_pages(mib(4)).count);
  CHECK(user.node(0).why_no_room == "refuses: the locked-memory limit is reached");
  CHECK(user.read(pages));
  CHECK(user.uses("rdma"));
  CHECK(user.was_undisturbed());
}

}  // namespace
}  // namespace far::testing
