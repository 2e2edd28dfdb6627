// The RDMA path's costs, as counts. Tests tagged [.rdma] need a device, and run in the guest.

#include <sys/resource.h>

#include "tests/support/catch.h"
#include "tests/transport/rig.h"

namespace far::transport::test {

TEST_CASE("an RDMA server says so when no device has its address") {
  const std::string error = error_of([] { make_server(Kind::rdma, {.host = "127.0.0.1"}); });
  CHECK(mentions(error, "`rdma link`"));
}

TEST_CASE("a batch of small reads takes one post and one completion", "[.rdma]") {
  Node node(Kind::rdma);
  Client client(node, 1);
  for (std::uint64_t page = 0; page < 16; ++page) {
    client.submit(Operation::demand_read, {client.extent(page * 2, 1, page)});
  }
  client.run_until([&] { return client.finished.size() == 16; });
  CHECK(same(pages_of(client.local, 15, 1), pages_of(client.slab, 30, 1)));
  const Driver::Counters counters = client.driver->counters();
  CHECK(counters.posts == 1);
  CHECK(counters.work_requests == 16);
  CHECK(counters.signalled == 1);
}

TEST_CASE("a read wakes none of the node's threads", "[.rdma]") {
  Node node(Kind::rdma);
  Client client(node, 1);
  // The node's are this process's other threads. Soft-RoCE works in the kernel's.
  const auto switches_of_others = [] {
    rusage all{};
    rusage own{};
    ::getrusage(RUSAGE_SELF, &all);
    ::getrusage(RUSAGE_THREAD, &own);
    return all.ru_nvcsw + all.ru_nivcsw - own.ru_nvcsw - own.ru_nivcsw;
  };
  const auto before = switches_of_others();
  for (std::uint64_t page = 0; page < 500; ++page) {
    REQUIRE(client.transfer(Operation::demand_read, {client.extent(page, 1, page)}).ok());
  }
  CHECK(same(pages_of(client.local, 0, 500), pages_of(client.slab, 0, 500)));
  // They may still be finishing the connection.
  CHECK(switches_of_others() - before < 25);
}

TEST_CASE("adjacent extents become one work request, and scattered ones share signals", "[.rdma]") {
  Node node(Kind::rdma);
  Client client(node, 1);
  const std::uint64_t stride = GENERATE(1, 2);
  std::vector<Extent> extents;
  for (std::uint64_t page = 0; page < 256; ++page) {
    extents.push_back(client.extent(page * stride, 1, page));
  }
  REQUIRE(client.transfer(Operation::write, extents).ok());
  CHECK(all_zero(pages_of(client.slab, 255 * stride, 1)));
  const Driver::Counters counters = client.driver->counters();
  CHECK(counters.posts == 1);
  CHECK(counters.work_requests == (stride == 1 ? 1 : 256));
  CHECK(counters.signalled == (stride == 1 ? 1 : 4));
}

TEST_CASE("a link keeps to its grant, and a demand read passes what is held back", "[.rdma]") {
  Node node(Kind::rdma);
  Client client(node, 1);
  const std::uint32_t grant = GENERATE(0, 4);
  client.link->limit_requests(grant);
  for (std::uint64_t page = 0; page < 64; ++page) {
    client.submit(Operation::prefetch_read, {client.extent(page * 8, 8, page * 8)});
  }
  CHECK(client.driver->counters().most_in_flight == (grant == 0 ? 64 : grant));
  REQUIRE(client.transfer(Operation::demand_read, {client.extent(512, 1, 512)}).ok());
  if (grant > 0) CHECK(client.finished.size() < 65);
  client.run_until([&] { return client.finished.size() == 65; });
  CHECK(client.driver->counters().most_in_flight == (grant == 0 ? 64 : grant) + 1);
  CHECK(client.link->take_most_requests() == 65);
  CHECK(client.link->take_most_requests() == 0);
  CHECK(same(pages_of(client.local, 0, 513), pages_of(client.slab, 0, 513)));
}

TEST_CASE("memory and slabs are registered once, however often links come and go", "[.rdma]") {
  Node node(Kind::rdma);
  Client client(node, 1);
  const std::uint64_t at_first = client.driver->counters().registrations;
  REQUIRE(at_first > 0);
  for (int round = 0; round < 3; ++round) {
    client.reconnect();
    const SlabKey again = node.server->expose(1, client.key.id, client.slab.bytes());
    CHECK(again.remote_key == client.key.remote_key);
    CHECK(client.works());
  }
  CHECK(client.driver->counters().registrations == at_first);
  CHECK(node.server->traffic().registrations == 1);
}

TEST_CASE("an extent may span two added memories, but not run outside them", "[.rdma]") {
  Node node(Kind::rdma);
  Client client(node, 1);
  const Mapping memory = Mapping::anonymous(kib(16));
  client.driver->add_memory(pages_of(memory, 0, 2), Driver::Access::target);
  client.driver->add_memory(pages_of(memory, 2, 2), Driver::Access::target);
  const std::vector<Extent> whole{{client.key, {}, Pages{4}, memory.data()}};
  REQUIRE(client.transfer(Operation::demand_read, whole).ok());
  CHECK(same(memory.bytes(), pages_of(client.slab, 0, 4)));
  client.driver->remove_memory(pages_of(memory, 2, 2));
  CHECK(client.transfer(Operation::demand_read, whole).code == EFAULT);
  CHECK(mentions(client.link->failure(), "never added"));
}

TEST_CASE("a slab cannot be exposed before its session has connected", "[.rdma]") {
  const Node node(Kind::rdma);
  node.open_session(1);
  const Mapping slab = Mapping::anonymous(kib(4));
  CHECK(mentions(error_of([&] { node.server->expose(1, 1, slab.bytes()); }), "not connected"));
}

TEST_CASE("too low a locked-memory limit is named, with its cure", "[.rdma]") {
  Node node(Kind::rdma);
  Client client(node, 1);
  const Mapping memory = Mapping::anonymous(mib(4));
  rlimit before{};
  REQUIRE(::getrlimit(RLIMIT_MEMLOCK, &before) == 0);
  const rlimit low{mib(1).count, before.rlim_max};
  REQUIRE(::setrlimit(RLIMIT_MEMLOCK, &low) == 0);
  // The limit does not bind root.
  const uid_t user = ::geteuid();
  REQUIRE((user != 0 || ::seteuid(65534) == 0));
  client.driver->add_memory(memory.bytes(), Driver::Access::target);
  const std::string error = client.link->failure();
  REQUIRE(::seteuid(user) == 0);
  REQUIRE(::setrlimit(RLIMIT_MEMLOCK, &before) == 0);
  CAPTURE(error);
  CHECK(mentions(error, "cannot register 4 MiB"));
  CHECK(mentions(error, "limit is 1 MiB; set LimitMEMLOCK=infinity"));
}

}  // namespace far::transport::test
