// What both transports promise about who reaches a slab.

#include "tests/support/catch.h"
#include "tests/transport/rig.h"

namespace far::transport::test {

TEST_CASE("a second client with a wrong, stale or out-of-range key is refused; the first runs on") {
  Node node(GENERATE(from_range(kinds())));
  Client first(node, 1);
  Client second(node, 2);
  const Mapping gone = Mapping::anonymous(kib(4));
  const SlabKey stale = node.server->expose(2, 99, gone.bytes());
  REQUIRE(
      second.transfer(Operation::demand_read, {{stale, {}, Pages{1}, second.local.data()}}).ok());
  node.server->withdraw(2, 99);
  fill(gone.bytes(), 99);

  std::byte* const local = second.local.data();
  const SlabKey invented{77, second.key.address, second.key.remote_key ^ 0x55U};
  const std::map<std::string, Extent> attempts{
      {"the other's key", {first.key, Pages{0}, Pages{1}, local}},
      {"an invented key", {invented, Pages{0}, Pages{1}, local}},
      {"a withdrawn key", {stale, Pages{0}, Pages{1}, local}},
      {"just past the end", {second.key, kSlabPages, Pages{1}, local}},
      {"far past the end", {second.key, Pages{1ULL << 32U}, Pages{1}, local}},
      {"before the start", {second.key, Pages{~0ULL}, Pages{1}, local}},
  };
  for (const auto& [name, extent] : attempts) {
    for (const Operation operation : {Operation::demand_read, Operation::write}) {
      CAPTURE(node.kind, name, operation);
      const std::uint64_t meanwhile =
          first.submit(Operation::prefetch_read, {first.extent(8, 8, 8)});
      first.run_until([] { return true; });
      CHECK(second.transfer(operation, {extent}).code == EACCES);
      CHECK(mentions(second.link->failure(), "refused"));
      CHECK(first.await(meanwhile).ok());
      CHECK(first.works());
      second.reconnect();
    }
  }
  CHECK(all_zero(second.local.bytes()));
  CHECK_FALSE(all_zero(gone.bytes()));
  fill(first.local.bytes(), 1);
  CHECK(same(first.slab.bytes(), first.local.bytes()));
}

TEST_CASE("two sessions read what is lent to both, and neither can write it") {
  Node node(GENERATE(from_range(kinds())));
  const Mapping lent = Mapping::anonymous(kib(4));
  fill(lent.bytes(), 7);
  for (const std::uint64_t session : {1, 2}) {
    Client client(node, session);
    const SlabKey key = node.server->expose(session, 99, lent.bytes(), Rights::read_only);
    const Extent extent{key, Pages{0}, Pages{1}, client.local.data()};
    REQUIRE(client.transfer(Operation::demand_read, {extent}).ok());
    CHECK(same(pages_of(client.local, 0, 1), lent.bytes()));
    fill(client.local.bytes(), 8);
    CHECK(client.transfer(Operation::write, {extent}).code == EACCES);
    CHECK_FALSE(same(pages_of(client.local, 0, 1), lent.bytes()));
  }
}

TEST_CASE("a read that starts in its slab may not run past the end") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const SlabKey half = node.server->expose(1, 2, pages_of(client.slab, 0, 4));
  CHECK_FALSE(
      client.transfer(Operation::demand_read, {{half, Pages{3}, Pages{2}, client.local.data()}})
          .ok());
  CHECK(all_zero(pages_of(client.local, 1, 1)));
}

TEST_CASE("a link without the session's secret is refused, and fences nothing") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  Endpoint forged = client.endpoint;
  forged.epoch += 5;
  if (GENERATE(true, false)) {
    forged.secret.back() ^= 1U;
  } else {
    forged.session = 2;
  }
  CHECK(mentions(client.connect(forged)->failure(), "secret is wrong"));
  CHECK(node.server->traffic().refused > 0);
  CHECK(client.works());
  client.reconnect();
}

TEST_CASE("links of one epoch live together, and an older epoch is refused") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const auto sibling = client.connect(client.endpoint);
  CHECK(sibling->state() == Link::State::up);
  Endpoint older = client.endpoint;
  --older.epoch;
  CHECK(mentions(client.connect(older)->failure(), "newer link"));
  CHECK(client.works());
}

TEST_CASE("a link can be cut off without a newer one, as when the host changes transports") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  node.server->cut_off_below(1, client.endpoint.epoch);
  CHECK(client.works());
  node.server->cut_off_below(1, client.endpoint.epoch + 1);
  CHECK_FALSE(client.transfer(Operation::write, {client.extent(0, 1, 1)}).ok());
  CHECK_FALSE(all_zero(pages_of(client.slab, 0, 1)));
  CHECK(mentions(client.connect(client.endpoint)->failure(), "newer link"));
  client.reconnect();
  CHECK(client.works());
}

TEST_CASE("a late write from an old link cannot overwrite a newer page") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const std::uint64_t late = client.submit(Operation::write, {client.extent(0, 1, 0)});

  // Another driver stands for a restarted daemon, and leaves the old link unaware.
  Client successor(node, 2);
  successor.endpoint = client.endpoint;
  successor.key = client.key;
  node.server->close_session(2);
  successor.reconnect();
  fill(successor.local.bytes(), 42);
  REQUIRE(successor.transfer(Operation::write, {successor.extent(0, 1, 0)}).ok());

  CHECK_FALSE(client.await(late).ok());
  CHECK(same(pages_of(client.slab, 0, 1), pages_of(successor.local, 0, 1)));
}

TEST_CASE("nothing touches a slab once it is withdrawn, even with requests in flight") {
  const Kind kind = GENERATE(from_range(kinds()));
  ServerOptions options = options_for(kind);
  options.lends_pages = false;
  Node node(kind, options);
  Client bystander(node, 2);
  Client client(node, 1);
  const auto operation = GENERATE(Operation::prefetch_read, Operation::write);
  const bool whole_session = GENERATE(false, true);
  fill(client.local.bytes(), 1);
  for (int count = 0; count < 400; ++count) client.submit(operation, {client.extent(0, 512, 0)});
  REQUIRE(client.await(1).ok());
  if (whole_session) {
    node.server->close_session(1);
  } else {
    node.server->withdraw(1, client.key.id);
  }
  fill(client.slab.bytes(), 77);

  CHECK_FALSE(client.await(400).ok());
  fill(bystander.local.bytes(), 77);
  CHECK(same(client.slab.bytes(), bystander.local.bytes()));
  fill(bystander.local.bytes(), 1);
  CHECK(same(client.local.bytes(), bystander.local.bytes()));
  CHECK(bystander.works());
}

TEST_CASE("withdrawing an idle slab leaves the session's link and other slabs working") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const Mapping other = Mapping::anonymous(kib(8));
  node.server->expose(1, 2, other.bytes());
  const std::uint64_t tag = client.submit(Operation::prefetch_read, {client.extent(0, 512, 0)});
  client.run_until([] { return true; });
  node.server->withdraw(1, 2);
  node.server->withdraw(1, 2);
  CHECK(client.await(tag).ok());
  CHECK(mentions(error_of([&] { node.server->expose(5, 2, other.bytes()); }), "not open"));
}

TEST_CASE("connections past a limit are refused, but a host can always replace its own") {
  const Kind kind = GENERATE(from_range(kinds()));
  ServerOptions options = options_for(kind);
  (GENERATE(true, false) ? options.most_connections : options.most_connections_per_session) = 3;
  Node node(kind, options);
  Client client(node, 1);
  CHECK(mentions(client.connect(client.endpoint)->failure(), "limit on connections"));
  CHECK(client.works());
  client.reconnect();
  CHECK(client.works());
}

TEST_CASE("one session's further links leave room for others' first") {
  ServerOptions options = options_for(Kind::tcp);
  options.most_connections = 24;
  Node node(Kind::tcp, options);
  Client greedy(node, 1);
  const std::unique_ptr<Link> second = greedy.connect(greedy.endpoint);
  CHECK(second->state() == Link::State::up);
  CHECK(mentions(greedy.connect(greedy.endpoint)->failure(), "limit on connections"));
  CHECK(Client(node, 2).works());
}

TEST_CASE("one node serves a hundred sessions at once") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1000);
  std::vector<std::unique_ptr<Link>> links;
  for (std::uint64_t session = 0; session < 100; ++session) {
    links.push_back(client.driver->connect(node.open_session(session)));
  }
  for (std::uint64_t session = 0; session < 100; ++session) {
    client.run_until([&] { return links[session]->state() != Link::State::connecting; });
    const SlabKey key = node.server->expose(session, 1, pages_of(client.slab, session, 1));
    const Extent extent{key, {}, Pages{1}, pages_of(client.local, session, 1).data()};
    REQUIRE(links[session]->submit(Operation::demand_read, {&extent, 1}, session));
  }
  client.run_until([&] { return client.finished.size() == 100; });
  CHECK(same(pages_of(client.local, 0, 100), pages_of(client.slab, 0, 100)));
  node.server.reset();
}

}  // namespace far::transport::test
