#include "client/store/nodes/watchdog.h"
#include "tests/store/simulated_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

/// In simulated time, which no load on this machine can stretch.
template <typename Work>
Duration time_of(const SimulatedUser& user, Work work) {
  const Instant start = user.now();
  work();
  return user.now() - start;
}

void append(std::vector<Stored>& pages, const std::vector<Stored>& more) {
  pages.insert(pages.end(), more.begin(), more.end());
}

TEST_CASE("reads and writes fail over from a killed node at once, and from a stopped one soon") {
  const bool killed = GENERATE(true, false);
  const bool reading = GENERATE(true, false);
  SimulatedUser user(2, 2);
  auto pages = user.start_with(mib(7));
  killed ? user.cluster.kill(user.cluster.nodes[0]) : SimulatedCluster::stop(user.cluster.nodes[0]);
  const Duration stall = time_of(user, [&] {
    if (!reading) append(pages, user.write(to_pages(mib(7))));
    CHECK(user.read(pages));
  });
  CHECK(stall < (killed ? 200ms : 2s));
  CHECK(user.node(0).health == NodeHealth::down);
  CHECK(user.store->status().short_of_replicas == Pages{pages.size()});
}

TEST_CASE("a dead node's copies are rebuilt, so that the next death costs nothing either") {
  SimulatedUser user(4, 2);
  const auto pages = user.start_with(mib(16));
  for (std::size_t index = 0; index < 3; ++index) {
    user.wait_until_healthy();
    REQUIRE(user.node(index).used > Bytes{});
    user.cluster.kill(user.cluster.nodes[index]);
    user.wait(10ms);
  }
  CHECK(user.read(pages));
}

TEST_CASE("a node that comes back empty is filled again") {
  SimulatedUser user(2, 2);
  const auto pages = user.start_with(mib(8));
  user.cluster.restart(user.cluster.nodes[0]);
  user.wait(10ms);
  user.wait_until_healthy();
  CHECK(user.node(0).bad_pages == 0);
  user.cluster.kill(user.cluster.nodes[1]);
  CHECK(user.read(pages));
}

TEST_CASE("a node that missed writes catches up when it returns") {
  SimulatedUser user(2, 2);
  auto pages = user.start_with(mib(1));
  SimulatedCluster::stop(user.cluster.nodes[0]);
  append(pages, user.write(to_pages(mib(5))));
  user.wait(30s);
  user.cluster.resume(user.cluster.nodes[0]);
  user.wait_until_healthy();
  user.cluster.kill(user.cluster.nodes[1]);
  CHECK(user.read(pages));
}

TEST_CASE("a new daemon waits a moment for every replica, rather than rebuild some") {
  SimulatedUser user(2, 2);
  auto pages = user.start_with(mib(1));
  append(pages, user.put(100));
  user.cluster.nodes[0].slowness = 100ms;
  user.start(pages);
  user.write(to_pages(mib(4)));
  user.wait_until_healthy();
  CHECK(user.store->status().copied == Pages{});
}

TEST_CASE("nodes that are merely slow lose nothing") {
  SimulatedUser user(3, GENERATE(1, 2));
  auto pages = user.start_with(mib(4));
  for (SimulatedNode& node : user.cluster.nodes) node.slowness = 3s;
  append(pages, user.write(to_pages(mib(6))));
  CHECK(pages.size() == to_pages(mib(10)).count);
  CHECK(user.read(pages));
}

TEST_CASE("a bad copy is repaired from a good one") {
  SimulatedUser user(2, 2);
  const auto pages = user.start_with(mib(8));
  user.cluster.corrupt(user.cluster.nodes[0], 10);
  // One pass reads only one copy of each page.
  for (int pass = 0; pass < 4; ++pass) {
    CHECK(user.read(pages));
    user.wait_until_healthy();
  }
  CHECK(user.node(0).bad_pages > 0);
  CHECK(user.node(1).bad_pages == 0);
  CHECK(user.store->status().repaired > Pages{});

  const std::uint64_t bad_pages = user.node(0).bad_pages;
  const Bytes read = user.node(0).read;
  CHECK(user.read(pages));
  CHECK(user.node(0).read > read);
  CHECK(user.node(0).bad_pages == bad_pages);
}

TEST_CASE("a damaged only copy fails its own fetch, and no other") {
  SimulatedUser user(1);
  const auto pages = user.start_with(kib(40));
  Mapping& slab = user.cluster.nodes[0].sessions.begin()->second.slabs.begin()->second;
  std::array<std::byte, kPageSize> first{};
  fill_page(first.data(), pages[0].content);
  REQUIRE(page_has(slab.data(), pages[0].content));
  slab.data()[7] ^= std::byte{1};

  CHECK_FALSE(user.read(std::span(pages).first(1)));
  CHECK(user.read(std::span(pages).subspan(1)));
  user.start(pages);
  user.wait_until_healthy();
  CHECK_FALSE(user.store->holds(pages[0].slot, first.data()));
}

TEST_CASE("one damaged page does not keep its slab's others from being rebuilt") {
  SimulatedUser user(2, 2);
  const auto pages = user.start_with(mib(1));
  const auto others = std::span(pages).subspan(1);
  for (auto& [id, slab] : user.cluster.nodes[0].sessions.begin()->second.slabs) {
    if (page_has(slab.data(), pages[0].content)) slab.data()[7] ^= std::byte{1};
  }
  user.cluster.kill(user.cluster.nodes[1]);
  if (GENERATE(false, true)) CHECK_FALSE(user.read(std::span(pages).first(1)));
  user.cluster.add_node();
  user.wait(20s);
  CHECK(user.store->status().unreachable == Pages{1});
  SECTION("it is freed") {
    user.release(std::span(pages).first(1));
    user.wait_until_healthy();
  }
  SECTION("it is kept") {
    const Pages copied = user.store->status().copied;
    user.wait(100s);
    CHECK(user.store->status().copied == copied);
  }
  user.cluster.kill(user.cluster.nodes[0]);
  CHECK(user.read(others));
}

TEST_CASE("one mover's connection that stalls is noticed, though the others go on") {
  store::Watchdog watchdog;
  watchdog.on_submit({.mover = Mover{1}});
  for (Duration time{}; time <= store::Watchdog::kLate; time += store::Watchdog::kCheckInterval) {
    CHECK_FALSE(watchdog.late());
    watchdog.on_submit({.mover = Mover{2}});
    watchdog.on_completion({.mover = Mover{2}});
    watchdog.check(Instant{time});
  }
  CHECK(watchdog.late());
}

TEST_CASE("with one replica a short outage only stalls, and a long one fails until it ends") {
  SimulatedUser user(1);
  SimulatedNode& node = user.cluster.nodes[0];
  const auto pages = user.start_with(mib(1));
  SimulatedCluster::stop(node);
  user.cluster.later([&] { user.cluster.resume(node); }, 55s);
  CHECK(user.read(pages));

  SimulatedCluster::stop(node);
  const Duration wait = time_of(user, [&] { CHECK_FALSE(user.read(pages)); });
  CHECK(wait >= 60s);
  CHECK(wait < 62s);
  CHECK(user.store->status().unreachable == Pages{pages.size()});
  user.wait(15s);
  CHECK(user.store->full());

  user.cluster.resume(node);
  user.wait_until_healthy();
  CHECK(user.read(pages));
}

TEST_CASE("a node that connects but never delivers cannot hold a fetch for ever") {
  SimulatedUser user(1);
  const auto pages = user.start_with(kib(4));
  user.cluster.nodes[0].fails_requests = true;
  CHECK_FALSE(user.read(pages));
  CHECK(user.node(0).link_failures < 100);
}

TEST_CASE("pages that their only node has forgotten fail at once") {
  SimulatedUser user(1);
  const auto pages = user.start_with(mib(1));
  user.cluster.restart(user.cluster.nodes[0]);
  CHECK(time_of(user, [&] { CHECK_FALSE(user.read(pages)); }) < 1s);
  CHECK(user.read(user.write(to_pages(mib(4)))));
}

TEST_CASE("buffered pages whose node is gone move to another") {
  SimulatedUser user(1);
  const auto older = user.start_with(kib(4));
  const auto buffered = user.put(400);
  SimulatedCluster::stop(user.cluster.nodes[0]);
  user.cluster.add_node();
  user.wait_until([&] { return user.store->status().buffered == Pages{}; });
  CHECK(user.read(buffered));
  CHECK(user.node(1).read >= to_bytes(Pages{400}));

  SECTION("and join the rest when it returns") {
    user.cluster.resume(user.cluster.nodes[0]);
    user.wait(5s);
    CHECK(user.read(older));
  }
  SECTION("and outlast the rest when it does not") {
    user.cluster.restart(user.cluster.nodes[0]);
    user.wait(5s);
    CHECK_FALSE(user.read(older));
  }
  CHECK(user.read(buffered));
  CHECK(user.store->status().short_of_replicas == Pages{});
  CHECK(user.cluster.nodes[0].leased() + user.cluster.nodes[1].leased() == mib(2));
}

TEST_CASE("buffered pages that no node has room for stay readable, and the store says it is full") {
  SimulatedUser user(1);
  user.start_with(kib(4));
  const auto buffered = user.put(400);
  user.cluster.nodes[0].capacity = {};
  user.cluster.restart(user.cluster.nodes[0]);
  user.wait(100s);
  CHECK(user.store->full());
  CHECK(user.read(buffered));
  user.release(buffered);
  user.wait(2s);
  CHECK(user.store->status().buffered == Pages{});
}

TEST_CASE("slots that were offered can be used even if their node has died since") {
  SimulatedUser user(1);
  user.start();
  user.store->want_free_slots(kChunkPages);
  user.wait_until([&] { return user.store->free_slots() >= kChunkPages; });
  user.cluster.kill(user.cluster.nodes[0]);
  user.wait(5s);
  const auto pages = user.put(kChunkPages.count);
  user.cluster.restart(user.cluster.nodes[0]);
  user.wait_until_healthy();
  CHECK(user.read(pages));
}

TEST_CASE("replicas are kept in distinct zones, and move apart when a zone appears") {
  SimulatedUser user(0, 2);
  user.cluster.add_node(mib(64), "a");
  user.cluster.add_node(mib(64), "a");
  auto pages = user.start_with(mib(8));
  user.cluster.add_node(mib(64), "b");
  user.wait(10s);
  append(pages, user.write(to_pages(mib(8))));
  user.wait_until_healthy();
  user.cluster.kill(user.cluster.nodes[0]);
  user.cluster.kill(user.cluster.nodes[1]);
  CHECK(user.read(pages));
}

TEST_CASE("replicas that share a zone are degraded while there is another") {
  SimulatedUser user(0, 2);
  for (const char* zone : {"east", "east", "west"}) user.cluster.add_node(mib(64), zone);
  const auto pages = user.start_with(mib(4));
  SimulatedCluster::stop(user.cluster.nodes[2]);
  CHECK(user.read(pages));
  user.cluster.break_links(user.cluster.nodes[2]);
  user.wait(60s);
  CHECK(user.node(0).used + user.node(1).used == mib(8));
  CHECK(user.store->status().short_of_replicas == Pages{pages.size()});
  user.cluster.resume(user.cluster.nodes[2]);
  user.wait_until_healthy();
  user.cluster.kill(user.cluster.nodes[0]);
  user.cluster.kill(user.cluster.nodes[1]);
  CHECK(user.read(pages));
}

TEST_CASE("a drain is refused when a reservation would not fit without the node") {
  SimulatedUser user(2);
  user.start();
  user.store->reserve(to_pages(mib(100)));
  user.wait(10s);
  CHECK(user.store->drain(user.node(0).address).value_or("").find("lack room for 36 MiB") !=
        std::string::npos);
  user.store->reserve(to_pages(mib(60)));
  user.wait(10s);
  CHECK_FALSE(user.store->drain(user.node(0).address));
  user.wait(10s);
  CHECK(user.cluster.nodes[1].leased() == mib(60));
}

TEST_CASE("a drain empties a node while pages are written, and outlasts the daemon") {
  SimulatedUser user(3, GENERATE(1, 2));
  auto pages = user.start_with(mib(24));
  SECTION("asked by an operator") { CHECK_FALSE(user.store->drain(user.node(0).address)); }
  SECTION("asked by the node") { user.cluster.nodes[0].draining = true; }
  user.wait_until([&] { return user.node(0).drain == DrainState::moving; });
  CHECK(user.node(0).used > Bytes{});
  append(pages, user.write(to_pages(mib(1))));
  user.start(pages);
  append(pages, user.write(to_pages(mib(3))));
  user.wait_until([&] { return user.node(0).drain == DrainState::done; });
  user.wait(1s);
  CHECK(user.cluster.nodes[0].leased() == Bytes{});
  user.cluster.kill(user.cluster.nodes[0]);
  CHECK(user.read(pages));
}

TEST_CASE("a drain is refused when the others lack room") {
  SimulatedUser user(2);
  user.cluster.nodes[1].capacity = mib(4);
  const auto pages = user.start_with(mib(16));
  CHECK(user.store->drain("192.0.2.99:1").value_or("").starts_with("there is no node"));
  CHECK(user.store->drain(user.node(0).address).value_or("").find("lack room for 12 MiB") !=
        std::string::npos);
  CHECK(user.node(0).drain == DrainState::none);

  user.cluster.nodes[0].draining = true;
  user.wait(5s);
  CHECK(user.node(0).drain == DrainState::refused);
  CHECK(user.read(pages));
  user.cluster.nodes[1].capacity = mib(64);
  user.wait_until([&] { return user.node(0).drain == DrainState::done; }, 5s);

  user.cluster.kill(user.cluster.nodes[1]);
  user.wait(1s);
  CHECK(user.store->drain(user.node(1).address).value_or("").find("not connected") !=
        std::string::npos);
}

TEST_CASE("nodes follow their DNS name, and one that leaves it keeps serving what it holds") {
  SimulatedUser user(1);
  const auto older = user.start_with(mib(4));
  user.cluster.dns.clear();
  user.wait(10s);
  CHECK(user.node(0).name == SimulatedCluster::kName);

  user.cluster.add_node();
  user.wait(10s);
  user.write(to_pages(mib(4)));
  CHECK(user.node(1).used == mib(4));
  CHECK(user.read(older));
  user.release(older);
  user.wait(5s);
  CHECK(user.store->status().nodes.size() == 1);
  CHECK(user.cluster.nodes[0].sessions.empty());
}

TEST_CASE("RAM fills first, and slabs that are read come back to it a few at a time") {
  SimulatedUser user(2);
  user.options.tier_moves = 2;
  user.options.tier_hot_reads = Pages{256};
  user.cluster.nodes[0].capacity = mib(8);
  user.cluster.nodes[1].file_backed = true;
  const auto cold = user.start_with(mib(8));
  CHECK(user.node(0).used == mib(8));
  const auto hot = user.write(to_pages(mib(6)));
  user.wait_until_healthy();
  CHECK(user.node(1).used == mib(6));

  Bytes read_from_files;
  for (int epoch = 0; epoch < 8; ++epoch) {
    const Pages copied = user.store->status().copied;
    const Bytes before = user.node(1).read;
    CHECK(user.read(hot));
    read_from_files = user.node(1).read - before;
    user.wait(user.options.tier_epoch);
    CHECK(to_bytes(user.store->status().copied - copied) <= mib(4));
  }
  CHECK(read_from_files == Bytes{});
  CHECK(user.read(cold));
}

}  // namespace
}  // namespace far::testing
