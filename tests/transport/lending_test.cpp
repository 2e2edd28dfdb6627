// Long reads over TCP, whose pages the node lends to the socket.

#include <sys/syscall.h>

#include <ctime>
#include <random>
#include <thread>

#include "tests/support/catch.h"
#include "tests/transport/peer.h"

namespace far::transport::test {
namespace {

constexpr std::uint64_t kShortestLoan = 32;
constexpr std::uint64_t kLongRead = 160;

Buffer receive_pages(const Peer& peer, std::uint64_t count) {
  return peer.receive(to_bytes(Pages{count}).count);
}

/// Returns once the node has given the socket what it takes.
void start_read(const Client& client, const Peer& peer, std::uint64_t pages) {
  peer.send(request_for(Action::read, client.key.id, pages));
  REQUIRE(peer.verdict() == Verdict::accepted);
  // Each of these takes a turn of the node's loop, which makes a call in each.
  for (int turn = 0; turn < 32; ++turn) client.node.server->traffic();
}

/// A peer whose read stays on loan, since it has no room for it.
Peer stalled_reader(const Client& client, std::uint64_t pages) {
  Peer peer = Peer::admitted(client);
  peer.shrink_receive_buffer();
  start_read(client, peer, pages);
  return peer;
}

/// Whether this process soon spends a tenth of a second almost wholly asleep.
bool falls_idle() {
  for (int look = 0; look < 100; ++look) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (std::clock() - before < CLOCKS_PER_SEC / 200) return true;
  }
  return false;
}

}  // namespace

TEST_CASE("a long read is lent where that is allowed, and a short one is copied") {
  ServerOptions options = options_for(Kind::tcp);
  options.lends_pages = GENERATE(false, true);
  const std::uint64_t pages = GENERATE(std::uint64_t{8}, kLongRead);
  Node node(Kind::tcp, options);
  Client client(node, 1);
  const Peer peer = Peer::admitted(client);
  start_read(client, peer, pages);
  // On loopback, a page that was lent is still the slab's own.
  fill(client.slab.bytes(), 77);
  const bool lent = same(receive_pages(peer, 1), pages_of(client.slab, 0, 1));
  CHECK(lent == (options.lends_pages && pages == kLongRead));
}

TEST_CASE("hosts that read slowly each get their own bytes through the one pipe") {
  Node node(Kind::tcp);
  const std::array<Client, 2> clients{Client(node, 1), Client(node, 2)};
  const std::array peers{Peer::admitted(clients[0]), Peer::admitted(clients[1])};
  std::mt19937 random(GENERATE(1, 2));
  std::vector<std::uint64_t> sizes(40);
  for (std::uint64_t& size : sizes) {
    size = 1 + random() % (random() % 3 == 0 ? 40 : kChunkPages.count);
    for (const std::size_t host : {0, 1}) {
      peers[host].send(request_for(Action::read, clients[host].key.id, size));
    }
  }
  for (const std::uint64_t size : sizes) {
    for (const std::size_t host : {0, 1}) {
      REQUIRE(peers[host].verdict() == Verdict::accepted);
      REQUIRE(same(receive_pages(peers[host], size), pages_of(clients[host].slab, 0, size)));
    }
  }
}

TEST_CASE("a host that does not read cannot keep the pages of a withdrawn slab") {
  Node node(Kind::tcp);
  const Client client(node, 1);
  const Peer peer = stalled_reader(client, kLongRead);
  if (GENERATE(false, true)) {
    node.server->close_session(1);
  } else {
    node.server->withdraw(1, client.key.id);
  }
  CHECK(mentions(error_of([&] { receive_pages(peer, kLongRead); }), "ended early"));
}

TEST_CASE("withdrawing a slab that has just been read breaks no connection") {
  Node node(Kind::tcp);
  const Client client(node, 1);
  const Peer peer = Peer::admitted(client);
  const Mapping other = Mapping::anonymous(to_bytes(kSlabPages));
  for (std::uint64_t slab = 100; slab < 120; ++slab) {
    node.server->expose(1, slab, other.bytes());
    peer.send(request_for(Action::read, slab, slab * 3));
    REQUIRE(peer.verdict() == Verdict::accepted);
    REQUIRE(all_zero(receive_pages(peer, slab * 3)));
    node.server->withdraw(1, slab);
  }
}

TEST_CASE("closing a connection takes back even its shortest loan") {
  Node node(Kind::tcp);
  const Client client(node, 1);
  const Peer peer = stalled_reader(client, kShortestLoan);
  node.server->close_session(1);
  CHECK(mentions(error_of([&] { receive_pages(peer, kShortestLoan); }), "ended early"));
}

TEST_CASE("a host that shuts its side with long reads backed up does not keep the node busy") {
  Node node(Kind::tcp);
  const Client client(node, 1);
  const Peer peer = Peer::admitted(client);
  // So many that the node stops receiving, and does not meet the end of the stream that way.
  for (int count = 0; count < 700; ++count) {
    peer.send(request_for(Action::read, client.key.id, kLongRead));
  }
  peer.stop_sending();
  CHECK(falls_idle());
}

TEST_CASE("a host that leaves in the middle of long reads harms no other") {
  Node node(Kind::tcp);
  Client client(node, 1);
  for (int round = 0; round < 20; ++round) {
    const Peer peer = Peer::admitted(client);
    for (int count = 0; count <= round % 4; ++count) {
      peer.send(request_for(Action::read, client.key.id, kChunkPages.count));
    }
  }
  Client other(node, 2);
  REQUIRE(other.transfer(Operation::prefetch_read, {other.extent(0, 512, 0)}).ok());
  CHECK(same(pages_of(other.local, 0, 512), pages_of(other.slab, 0, 512)));
}

TEST_CASE("where splicing is forbidden, long reads are copied") {
  const unsigned call = GENERATE(SYS_vmsplice, SYS_splice);
  const std::string outcome = error_in_child([&] {
    forbid(call);
    Node node(Kind::tcp);
    Client client(node, 1);
    require(client.transfer(Operation::prefetch_read, {client.extent(0, 512, 0)}), "read");
    if (same(pages_of(client.local, 0, 512), pages_of(client.slab, 0, 512))) throw Error("right");
  });
  CHECK(outcome == "right");
}

}  // namespace far::transport::test
