// The TCP frames, and what either end does with a peer that is not well behaved.

#include <sys/resource.h>
#include <sys/syscall.h>

#include <ctime>
#include <random>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "tests/support/catch.h"
#include "tests/transport/peer.h"

namespace far::transport::test {

TEST_CASE("a frame is parsed only once all of it has come") {
  const Buffer request =
      encode(frames::Request{Action::write, 2, 9}, frames::Range{1, Pages{2}, Pages{3}},
             frames::Range{4, Pages{5}, Pages{6}});
  for (std::size_t length = 0; length <= request.size(); ++length) {
    const auto parsed = frames::parse_request(std::span(request).first(length));
    REQUIRE(parsed.verdict == Verdict::accepted);
    REQUIRE(parsed.length == (length == request.size() ? length : 0));
  }
  CHECK(frames::parse_request(request).frame.sequence == 9);
  CHECK(frames::range_at(request, 1).offset == Pages{5});
  const Buffer hello = encode(frames::Hello{.epoch = 3});
  CHECK(frames::parse_hello(std::span(hello).first(hello.size() - 1)).length == 0);
  CHECK(frames::parse_hello(hello).frame.epoch == 3);
}

TEST_CASE("however a request is damaged, what is accepted is within the limits") {
  std::mt19937 random(1);
  std::map<Verdict, int> seen;
  for (int round = 0; round < 5000; ++round) {
    Buffer bytes = encode(frames::Request{Action::read, 2, 1}, frames::Range{1, {}, Pages{256}},
                          frames::Range{1, {}, Pages{255}});
    for (unsigned count = random() % 4; count > 0; --count) {
      bytes[random() % bytes.size()] = static_cast<std::byte>(random() >> (random() % 32));
    }
    const auto parsed = frames::parse_request(bytes);
    ++seen[parsed.verdict];
    if (parsed.length == 0) continue;
    REQUIRE(parsed.length <= bytes.size());
    Pages total;
    for (std::size_t index = 0; index < parsed.frame.ranges; ++index) {
      total += std::min(frames::range_at(bytes, index).size, kChunkPages * 2);
    }
    REQUIRE((total > Pages{} && total <= kChunkPages));
  }
  CHECK(seen.size() == 3);
}

TEST_CASE("a malformed or oversized frame closes that connection only") {
  Node node(Kind::tcp);
  Client client(node, 1);
  const std::uint64_t slab = client.key.id;
  const std::vector<std::pair<Buffer, Verdict>> cases{
      {request_for(Action{4}, slab, 1), Verdict::malformed},
      {request_for(Action::read, slab, 0), Verdict::malformed},
      {encode(frames::Request{Action::read, 0, 1}), Verdict::malformed},
      {encode(frames::Request{Action::write, 513, 1}), Verdict::oversized},
      {request_for(Action::write, slab, 513), Verdict::oversized},
      {encode(frames::Request{Action::read, 2, 1}, frames::Range{slab, {}, Pages{2}},
              frames::Range{slab, {}, Pages{~0ULL}}),
       Verdict::oversized},
  };
  for (const auto& [bytes, verdict] : cases) {
    const Peer peer = Peer::admitted(client);
    peer.send(bytes);
    CHECK(peer.verdict() == verdict);
    CHECK(peer.is_closed());
    CHECK(client.works());
  }
  CHECK(node.server->traffic().refused == cases.size());
}

TEST_CASE("a connection must start with this version's hello") {
  const Node node(Kind::tcp);
  const Peer peer = Peer::of(node);
  if (GENERATE(true, false)) {
    peer.send(request_for(Action::read, 1, 1));
    CHECK(peer.verdict() == Verdict::malformed);
  } else {
    const int step = GENERATE(-1, 1);
    peer.send(encode(frames::kMagic, static_cast<std::uint16_t>(frames::kVersion + step)));
    CHECK(peer.verdict() == Verdict::other_version);
  }
  CHECK(peer.is_closed());
}

TEST_CASE("a connection that proves nothing is closed at the deadline, and a proven one is not") {
  ServerOptions options = options_for(Kind::tcp);
  options.timeout = std::chrono::milliseconds(700);
  Node node(Kind::tcp, options);
  Client client(node, 1);
  const Peer silent = Peer::of(node);
  silent.send(encode(frames::kMagic));
  CHECK(silent.is_closed());
  CHECK(client.works());
}

TEST_CASE("silent connections cannot keep a host out") {
  ServerOptions options = options_for(Kind::tcp);
  options.timeout = std::chrono::hours(1);
  options.most_strangers = 4;
  Node node(Kind::tcp, options);
  std::vector<Peer> silent;
  std::generate_n(std::back_inserter(silent), 12, [&] { return Peer::of(node); });
  Client client(node, 1);
  CHECK(client.works());
  CHECK(silent.front().is_closed());
}

TEST_CASE("a node that runs out of descriptors waits quietly, and accepts again once it has some") {
  const std::string outcome = error_in_child([] {
    const rlimit few{64, 64};
    require(Status::of_call(::setrlimit(RLIMIT_NOFILE, &few)), "lower the limit");
    const Node node(Kind::tcp);
    node.server->traffic();  // Waits for the server to start accepting.
    log::debug("UBSan needs descriptors to check the first use of the logger");
    // A waiting accept holds no descriptor yet, so this leaves one for the peer alone.
    std::vector<Fd> hoard;
    while (hoard.emplace_back(::dup(STDERR_FILENO)).valid()) continue;
    hoard.resize(hoard.size() - 2);
    const Peer peer = Peer::of(node);
    peer.send(encode(frames::Hello{}));
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    if (std::clock() - before > CLOCKS_PER_SEC / 5) throw Error("it spun");
    if (node.server->traffic().refused != 0) throw Error("it had a descriptor");
    hoard.clear();
    if (peer.verdict() == Verdict::wrong_secret) throw Error("it answered");
  });
  CHECK(outcome == "it answered");
}

TEST_CASE("a stalled client holds up no other, is not buffered for, and can go on later") {
  Node node(Kind::tcp);
  Client stalled(node, 1);
  const Peer reader = Peer::admitted(stalled);
  constexpr std::size_t kRequests = 1500;
  for (std::size_t count = 0; count < kRequests; ++count) {
    reader.send(request_for(Action::read, stalled.key.id, 16));
  }
  const Peer writer = Peer::admitted(stalled);
  writer.send(request_for(Action::write, stalled.key.id, 512));

  Client other(node, 2);
  CHECK(other.works());
  CHECK(node.server->traffic().read < kib(64) * kRequests);
  std::size_t right = 0;
  for (std::size_t count = 0; count < kRequests; ++count) {
    const bool accepted = reader.verdict() == Verdict::accepted;
    if (accepted && same(reader.receive(kib(64).count), pages_of(stalled.slab, 0, 16))) ++right;
  }
  CHECK(right == kRequests);
  node.server->withdraw(1, stalled.key.id);
  CHECK(writer.is_closed());
}

TEST_CASE("a write that arrives in dribs and drabs lands whole") {
  Node node(Kind::tcp);
  Client client(node, 1);
  const Peer peer = Peer::admitted(client);
  fill(client.local.bytes(), 8);
  Buffer bytes = request_for(Action::write, client.key.id, 1);
  std::ranges::copy(pages_of(client.local, 0, 1), std::back_inserter(bytes));
  for (std::size_t done = 0, step = 1; done < bytes.size(); done += step, step += 2) {
    peer.send(std::span(bytes).subspan(done, std::min(step, bytes.size() - done)));
    node.server->traffic();  // Waits for the server to take a turn.
  }
  CHECK(peer.verdict() == Verdict::accepted);
  CHECK(same(pages_of(client.slab, 0, 1), pages_of(client.local, 0, 1)));
  CHECK(node.server->traffic().written == kib(4));
}

TEST_CASE("a link to something that is not a node breaks, and says so") {
  Node node(Kind::tcp);
  Client client(node, 1);
  const Fd listener(::socket(AF_INET, SOCK_STREAM, 0));
  Address address = Address::to_listen_on("127.0.0.1");
  REQUIRE(::bind(listener.get(), address.get(), address.length()) == 0);
  REQUIRE(::listen(listener.get(), 8) == 0);
  const auto link =
      client.driver->connect({"127.0.0.1", Address::of_socket(listener.get()).port()});
  client.run_until([] { return true; });
  const Peer impostor(Fd(::accept(listener.get(), nullptr, nullptr)));
  impostor.send(std::as_bytes(std::span("HTTP/1.1 400 Bad Request")));
  client.run_until([&] { return link->state() != Link::State::connecting; });
  CHECK(mentions(link->failure(), "data port"));
}

TEST_CASE("where io_uring is forbidden, both ends say how to allow it") {
  const unsigned call = GENERATE(SYS_io_uring_setup, SYS_io_uring_enter);
  const bool server = GENERATE(true, false);
  const std::string error = error_in_child([&] {
    forbid(call);
    if (server) make_server(Kind::tcp, options_for(Kind::tcp));
    if (!server) make_driver(Kind::tcp);
  });
  CAPTURE(error);
  CHECK(mentions(error, "kernel.io_uring_disabled=0"));
  CHECK(mentions(error, "seccomp"));
}

}  // namespace far::transport::test
