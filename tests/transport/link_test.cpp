// What both transports promise about moving pages.

#include <poll.h>
#include <sys/mman.h>

#include <cstring>
#include <ctime>
#include <random>
#include <thread>

#include "tests/support/catch.h"
#include "tests/transport/rig.h"

namespace far::transport::test {
namespace {

/// Cuts the slab into runs, pairs them with local pages in another order, and groups them.
std::vector<std::vector<Extent>> random_requests(const Client& client, std::mt19937& random) {
  const std::uint64_t longest = 1U << (random() % 9);
  std::vector<Extent> runs;
  for (Pages offset; offset < kSlabPages; offset += runs.back().size) {
    const Pages size = std::min(Pages{1 + random() % longest}, kSlabPages - offset);
    runs.push_back(client.extent(offset.count, size.count, 0));
  }
  for (std::size_t swaps = runs.size() / 2; swaps > 0; --swaps) {
    std::swap(runs[random() % runs.size()], runs[random() % runs.size()]);
  }
  std::vector<std::vector<Extent>> requests;
  Pages placed;
  Pages room;
  for (Extent& run : runs) {
    run.local += to_bytes(placed).count;
    placed += run.size;
    if (run.size > room) {
      requests.emplace_back();
      room = std::max(run.size, Pages{kChunkPages.count >> (random() % 10)});
    }
    room -= run.size;
    requests.back().push_back(run);
  }
  return requests;
}

bool both_ends_agree(const Client& client, const Extent& extent) {
  const auto remote = pages_of(client.slab, extent.offset.count, extent.size.count);
  return same(remote, {extent.local, remote.size()});
}

}  // namespace

TEST_CASE("a read brings the pages asked for, and touches no others") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const auto operation = GENERATE(Operation::demand_read, Operation::prefetch_read);
  REQUIRE(client.transfer(operation, {client.extent(512, 512, 1)}).ok());
  CHECK(same(pages_of(client.local, 1, 512), pages_of(client.slab, 512, 512)));
  CHECK(all_zero(pages_of(client.local, 0, 1)));
  CHECK(all_zero(pages_of(client.local, 513, 511)));
}

TEST_CASE("any mix of scattered, pipelined reads and writes moves the right bytes") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  for (unsigned seed = 1; seed <= 12; ++seed) {
    CAPTURE(node.kind, seed);
    std::mt19937 random(seed);
    fill(client.slab.bytes(), 2 * seed);
    fill(client.local.bytes(), 2 * seed + 1);
    const auto requests = random_requests(client, random);
    std::vector<std::pair<std::uint64_t, Operation>> sent;
    for (const auto& extents : requests) {
      const auto operation = static_cast<Operation>(random() % 3);
      sent.emplace_back(client.submit(operation, extents), operation);
      if (random() % 4 == 0) client.run_until([] { return true; });
    }
    std::size_t wrong = 0;
    for (std::size_t index = 0; index < requests.size(); ++index) {
      const auto [tag, operation] = sent[index];
      if (!client.await(tag).ok()) ++wrong;
      for (const Extent& extent : requests[index]) {
        const std::uint64_t origin = *reinterpret_cast<std::uint64_t*>(extent.local) >> 32U;
        const bool right_way = origin == 2 * seed + (operation == Operation::write ? 1 : 0);
        if (!right_way || !both_ends_agree(client, extent)) ++wrong;
      }
    }
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("a request of 512 separate pages is served") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  fill(client.local.bytes(), 9);
  std::vector<Extent> extents;
  for (std::uint64_t page = 0; page < 1024; page += 2) {
    extents.push_back(client.extent(page, 1, 1023 - page));
  }
  REQUIRE(client.transfer(GENERATE(Operation::prefetch_read, Operation::write), extents).ok());
  CHECK(std::ranges::all_of(extents, [&](auto& one) { return both_ends_agree(client, one); }));
}

TEST_CASE("a link takes its stated number of requests, and more once they are done") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const auto operation = GENERATE(Operation::demand_read, Operation::write);
  const std::vector one{client.extent(0, 1, 0)};
  for (int round = 0; round < 3; ++round) {
    client.finished.clear();
    for (std::size_t count = 0; count < Link::kMostRequests; ++count) client.submit(operation, one);
    REQUIRE_FALSE(client.link->submit(operation, one, 0));
    client.run_until([&] { return client.finished.size() == Link::kMostRequests; });
    REQUIRE(std::ranges::all_of(client.finished, [](auto& done) { return done.second.ok(); }));
  }
}

TEST_CASE("a demand read overtakes the bulk transfers queued before it") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const auto bulk = GENERATE(Operation::prefetch_read, Operation::write);
  std::uint64_t last = 0;
  for (int count = 0; count < 200; ++count)
    last = client.submit(bulk, {client.extent(512, 512, 1)});
  CHECK(client.works());
  CHECK_FALSE(client.finished.contains(last));
}

TEST_CASE("requests queued together leave in one call") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  client.run_until([&] { return client.driver->prepare_to_sleep(); });
  const Driver::Counters before = client.driver->counters();
  for (std::uint64_t page = 0; page < 32; ++page) {
    client.submit(Operation::demand_read, {client.extent(page * 3, 1, page)});
  }
  client.run_until([] { return true; });
  const Driver::Counters after = client.driver->counters();
  CHECK(after.posts - before.posts == 1);
  CHECK(after.work_requests - before.work_requests == (node.kind == Kind::tcp ? 1 : 32));
  CHECK(client.await(32).ok());
}

TEST_CASE("pages are written from a file that is mapped read-only") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const Fd file(::memfd_create("source", MFD_CLOEXEC));
  REQUIRE(::ftruncate(file.get(), kChunkSize) == 0);
  const Mapping writable = Mapping::shared(file, Bytes{kChunkSize});
  const Mapping source = Mapping::shared(file, Bytes{kChunkSize});
  REQUIRE(::mprotect(source.data(), kChunkSize, PROT_READ) == 0);
  client.driver->add_memory(source.bytes(), Driver::Access::source);
  fill(writable.bytes(), 5);
  REQUIRE(client.transfer(Operation::write, {{client.key, {}, kChunkPages, source.data()}}).ok());
  CHECK(same(pages_of(client.slab, 0, 512), writable.bytes()));
  client.driver->remove_memory(source.bytes());
}

TEST_CASE("an empty or oversized request fails, and says why") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  const std::uint64_t size = GENERATE(0, 513);
  CHECK(client.transfer(Operation::demand_read, {client.extent(0, size, 0)}).code == EINVAL);
  CHECK(mentions(client.link->failure(), "2 MiB"));
}

TEST_CASE("an abandoned link fails every request once, and then leaves local memory alone") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  for (int count = 0; count < 200; ++count) {
    client.submit(Operation::prefetch_read, {client.extent(0, 512, 512)});
  }
  REQUIRE(client.await(1).ok());
  client.link->abandon("too slow");
  std::memset(client.local.data(), 0, client.local.bytes().size());
  client.run_until([&] { return client.finished.size() == 200; });
  CHECK(client.finished.at(200).code == ECANCELED);
  CHECK(client.link->failure() == "too slow");
  CHECK_FALSE(client.link->submit(Operation::write, std::vector{client.extent(0, 1, 0)}, 0));
  client.reconnect();
  CHECK(client.works());
  CHECK(all_zero(pages_of(client.local, 512, 512)));
}

TEST_CASE("a destroyed link completes nothing, and leaves local memory alone") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  for (int count = 0; count < 200; ++count) {
    client.submit(Operation::prefetch_read, {client.extent(0, 512, 512)});
  }
  REQUIRE(client.await(1).ok());
  if (GENERATE(false, true)) client.link->abandon("its failures are waiting to be collected");
  client.link.reset();
  std::memset(client.local.data(), 0, client.local.bytes().size());
  client.finished.clear();
  client.reconnect();
  CHECK(client.works());
  CHECK(client.finished.size() == 1);
  CHECK(all_zero(pages_of(client.local, 512, 512)));
}

TEST_CASE("an idle link breaks when its node goes, and cannot connect again") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  node.server.reset();
  client.run_until([&] { return client.link->state() == Link::State::broken; });
  CAPTURE(node.address, client.link->failure());
  CHECK(mentions(client.link->failure(), "closed"));
  CHECK(mentions(client.connect(client.endpoint)->failure(), "cannot connect to " + node.address));
}

TEST_CASE("a host name is refused, since looking it up could block") {
  Node node(GENERATE(from_range(kinds())));
  Client client(node, 1);
  CHECK(mentions(client.connect({.host = "localhost"})->failure(), "not a numeric address"));
  CHECK(mentions(error_of([&] { make_server(node.kind, {.host = "localhost"}); }), "numeric"));
}

TEST_CASE("an idle server and an idle driver both sleep") {
  const Kind kind = GENERATE(from_range(kinds()));
  ServerOptions options = options_for(kind);
  options.spin = std::chrono::microseconds(200);
  Node node(kind, options);
  Client client(node, 1);
  REQUIRE(client.works());
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  client.run_until([&] { return client.driver->prepare_to_sleep(); });
  const std::uint64_t posts = client.driver->counters().posts;

  const std::clock_t before = std::clock();
  pollfd watched{client.driver->descriptor(), POLLIN};
  CHECK(::poll(&watched, 1, 300) == 0);
  CHECK(std::clock() - before < CLOCKS_PER_SEC / 100);
  client.run_until([] { return true; });
  CHECK(client.driver->counters().posts == posts);
}

}  // namespace far::transport::test
