// What an onlooker can do with the first message of a data connection: nothing.

#include <poll.h>

#include "tests/transport/peer.h"
#include "transport/rdma/verbs.h"

namespace far::transport::test {
namespace {

Verdict verdict_over_rdma(const Node& node, const frames::Hello& hello) {
  constexpr int kTimeoutMs = 30'000;
  const rdma::EventChannel events;
  const auto next_event = [&] {
    pollfd channel{events.descriptor(), POLLIN};
    REQUIRE(::poll(&channel, 1, kTimeoutMs) == 1);
    return events.next().value_or(rdma::Event{});
  };
  rdma::Domain domain;
  rdma::CompletionQueue completions;
  const rdma::Connection id = require(events.make_connection(nullptr), "connect");
  Address address = Address::parse(node.address, node.server->port()).value_or(Address());
  REQUIRE(rdma_resolve_addr(id.get(), nullptr, address.get(), kTimeoutMs) == 0);
  REQUIRE(next_event().type == RDMA_CM_EVENT_ADDR_RESOLVED);
  REQUIRE(rdma_resolve_route(id.get(), kTimeoutMs) == 0);
  REQUIRE(next_event().type == RDMA_CM_EVENT_ROUTE_RESOLVED);
  domain = rdma::make_domain(id->verbs);
  completions.reset(ibv_create_cq(id->verbs, 1, nullptr, nullptr, 0));
  REQUIRE(rdma::add_queue_pair(id.get(), domain, completions, 1).ok());
  rdma_conn_param parameters = rdma::connection_parameters(id.get(), frames::bytes_of(hello));
  parameters.responder_resources = 0;
  REQUIRE(rdma_connect(id.get(), &parameters) == 0);
  const auto reply = frames::load<frames::Reply>(next_event().data);
  REQUIRE(reply.version == frames::kVersion);
  return reply.verdict;
}

/// On a connection of its own, which then ends.
Verdict verdict_on(const Node& node, const frames::Hello& hello) {
  if (node.kind == Kind::rdma) return verdict_over_rdma(node, hello);
  const Peer peer = Peer::of(node);
  peer.send(encode(hello));
  return peer.verdict();
}

}  // namespace

TEST_CASE("a hello is good once, and does not carry the secret") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const frames::Hello hello = make_hello(client.endpoint, node.kind, false);
  const Buffer sent = encode(hello);
  CHECK(std::ranges::search(sent, encode(client.endpoint.secret)).empty());
  CHECK(verdict_on(node, hello) == Verdict::accepted);
  CHECK(verdict_on(node, hello) == Verdict::replayed);
  CHECK(client.works());
  client.reconnect();
  CHECK(verdict_on(node, hello) == Verdict::stale_epoch);
}

TEST_CASE("a hello is no good on the other transport, or with any field changed") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  std::vector<frames::Hello> hellos(3, make_hello(client.endpoint, node.kind, false));
  ++hellos[0].nonce;
  ++hellos[1].epoch;
  ++hellos[2].urgent;
  hellos.push_back(
      make_hello(client.endpoint, node.kind == Kind::tcp ? Kind::rdma : Kind::tcp, false));
  for (const frames::Hello& hello : hellos) CHECK(verdict_on(node, hello) == Verdict::wrong_secret);
  CHECK(client.works());
}

TEST_CASE("a hello that was refused for want of room is spent too") {
  ServerOptions options = options_for(Kind::tcp);
  options.most_connections = 3;
  Node node(Kind::tcp, options);
  const frames::Hello hello = make_hello(node.open_session(2), Kind::tcp, false);
  {
    const Client client(node, 1);
    REQUIRE(verdict_on(node, hello) == Verdict::too_many_connections);
  }
  CHECK(verdict_on(node, hello) == Verdict::replayed);
}

}  // namespace far::transport::test
