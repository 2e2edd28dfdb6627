// A node that many hosts share: who they are, and what each may have.

#include <filesystem>
#include <fstream>
#include <map>

#include "base/pem.h"
#include "tests/memnode/certificates.h"
#include "tests/memnode/running_node.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

namespace fs = std::filesystem;
using Catch::Contains;
using Role = TlsIdentity::Role;

/// Without the checks that a daemon makes of its own certificate.
TlsIdentity unchecked(const fs::path& folder) {
  return {PemFile(folder / TlsIdentity::kAuthorityFile).text(),
          PemFile(folder / TlsIdentity::kCertificateFile).text(),
          PemFile(folder / TlsIdentity::kKeyFile).text()};
}

TEST_CASE("a node with TLS serves only the hosts of its authority") {
  const Certificates ours;
  RunningNode node({ours.node_flag()});
  Host member(node, 1, ours.host("db-1"));
  REQUIRE(member.open() == grpc::OK);
  CHECK_THAT(node.log(), Contains(R"(host "db-1" opened a session)"));

  CHECK(Host(node, 2).open() == grpc::UNAVAILABLE);
  TlsIdentity foreign = Certificates("theirs").host("db-1");
  foreign.authority = ours.host("db-2").authority;
  const std::map<std::string, TlsIdentity> strangers{
      {"no certificate", {.authority = foreign.authority}},
      {"another authority's", foreign},
      {"a node's", unchecked(ours.issue("mem-2", Role::node))},
      {"an expired one", unchecked(ours.issue("old", Role::host, -1))}};
  for (const auto& [name, identity] : strangers) {
    CAPTURE(name);
    CHECK(Host(node, 2, identity).open() == grpc::UNAVAILABLE);
  }
  REQUIRE(member.lease(1, mib(2)) == grpc::OK);
  CHECK(member.write_page(1, 'a'));
}

TEST_CASE("a host with TLS uses only the nodes of its authority") {
  const Certificates ours;
  const Certificates theirs("theirs");
  const TlsIdentity identity = ours.host("db-1");
  // This node would take our host, so only the host can object.
  const fs::path foreign = theirs.issue("node", Role::node);
  const fs::path trusted = foreign / TlsIdentity::kAuthorityFile;
  const std::string both = PemFile(trusted).text() + identity.authority;
  std::ofstream(trusted) << both;
  const RunningNode other({"--tls", foreign});
  CHECK(Host(other, 1, identity).open() == grpc::UNAVAILABLE);
  CHECK(Host(other, 1, {both, identity.certificate, identity.key}).open() == grpc::OK);
  CHECK(Host(RunningNode(), 1, identity).open() == grpc::UNAVAILABLE);
}

TEST_CASE("a session is its certificate's, even for a host that has the secret") {
  const Certificates ours;
  const RunningNode node({ours.node_flag(), "--deny-host=Stolen"});
  Host owner(node, 1, ours.host("db-1"));
  REQUIRE(owner.open() == grpc::OK);
  REQUIRE(owner.lease(1, mib(2)) == grpc::OK);

  Host other(node, 1, ours.host("db-2"));
  CHECK(other.open() == grpc::PERMISSION_DENIED);
  CHECK(other.release(1) == grpc::PERMISSION_DENIED);
  CHECK(other.close() == grpc::PERMISSION_DENIED);
  CHECK(owner.write_page(1, 'a'));
  CHECK(Host(node, 1, ours.host("db-1")).renew() == grpc::OK);

  Host denied(node, 2, ours.host("stolen"));
  CHECK(denied.open() == grpc::PERMISSION_DENIED);
  CHECK_THAT(denied.refusal, Contains("--deny-host"));
}

TEST_CASE("a host's limits count all of its sessions, and no other host's") {
  const Certificates ours;
  const RunningNode node({ours.node_flag(), "--host-limit=4M,BIG=8m,none=0",
                          "--max-host-sessions=2", "--capacity=32M"});
  const TlsIdentity small = ours.host("small");
  Host first(node, 1, small);
  Host second(node, 2, small);
  Host third(node, 3, small);
  REQUIRE(first.open() == grpc::OK);
  REQUIRE(second.open() == grpc::OK);
  CHECK(third.open() == grpc::RESOURCE_EXHAUSTED);
  CHECK_THAT(third.refusal, Contains("--max-host-sessions"));

  REQUIRE(first.lease(1, mib(2)) == grpc::OK);
  CHECK(first.state.free_bytes() == mib(2).count);
  REQUIRE(second.lease(1, mib(2)) == grpc::OK);
  CHECK(second.state.host_limited());
  CHECK(second.lease(2, mib(2)) == grpc::RESOURCE_EXHAUSTED);
  CHECK_THAT(second.refusal, Contains("small has 4 MiB of the 4 MiB that the node's --host-limit"));

  CHECK(Host(node, 5, ours.host("none")).open() == grpc::PERMISSION_DENIED);
  Host big(node, 4, ours.host("big"));
  REQUIRE(big.open() == grpc::OK);
  CHECK(big.lease(1, mib(8)) == grpc::OK);
  REQUIRE(first.close() == grpc::OK);
  CHECK(second.lease(2, mib(2)) == grpc::OK);
  CHECK(third.open() == grpc::OK);
}

TEST_CASE("without TLS a host is known by its address") {
  const RunningNode node({"--host-limit=127.0.0.1=2M"});
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  CHECK(host.lease(1, mib(4)) == grpc::RESOURCE_EXHAUSTED);
  CHECK(host.lease(1, mib(2)) == grpc::OK);
}

TEST_CASE("hosts that compete are granted requests by priority, and one that is alone any number") {
  const Certificates ours;
  const RunningNode node({ours.node_flag(), "--rdma-requests=60", "--host-priority=high=4"});
  Host high(node, 1, ours.host("high"));
  Host low(node, 2, ours.host("low"));
  Host low_too(node, 3, ours.host("low"));
  for (Host* host : {&high, &low, &low_too}) REQUIRE(host->open() == grpc::OK);
  const auto come_to = [&](std::uint32_t high_wants, std::vector<std::uint32_t> expected) {
    return eventually([&] {
      high.renew(high_wants);
      low.renew(100);
      low_too.renew(100);
      return expected == std::vector{high.state.requests_granted(), low.state.requests_granted(),
                                     low_too.state.requests_granted()};
    });
  };
  CHECK(come_to(100, {40, 10, 10}));
  CHECK(come_to(2, {40, 29, 29}));
  CHECK(come_to(0, {0, 0, 0}));
}

TEST_CASE("a node listens beyond loopback only with TLS or --insecure") {
  RunningNode node({GENERATE("--listen=0.0.0.0:0", "--metrics=0.0.0.0:0")});
  CHECK(node.exit_code() == 2);
  CHECK_THAT(node.log(), Contains("beyond loopback") && Contains("--tls DIR"));
}

}  // namespace
}  // namespace far::testing
