// The flags that a node checks against its machine.

#include "base/machine.h"
#include "tests/memnode/running_node.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

TEST_CASE("a capacity must leave room for its page tables") {
  const std::uint64_t most = machine::memory_ceiling().size.count / 513 * 512;
  CHECK_FALSE(RunningNode({"--capacity", std::to_string(most)}).address().empty());
  RunningNode greedy({"--capacity", std::to_string(most + kPageSize)});
  REQUIRE(greedy.address().empty());
  CHECK(greedy.exit_code() == 2);
  CHECK_THAT(greedy.log(), Catch::Contains("of page tables, is more than"));
}

TEST_CASE("a data address may be given as an interface") {
  const RunningNode node({"--listen=127.0.0.2:0", "--data-address=lo"});
  Host host(node, 1);
  REQUIRE(host.open() == grpc::OK);
  CHECK(host.opened.data_address() == "127.0.0.1");
  REQUIRE(host.lease(1, mib(2)) == grpc::OK);
  CHECK(host.read_page(1) == std::string(kPageSize, '\0'));
}

TEST_CASE("a data address that hosts could not use is explained") {
  const auto [listen, address, explanation] =
      GENERATE(table<std::string, std::string, std::string>({
          {"127.0.0.1:0", "0.0.0.0", "hosts cannot connect to 0.0.0.0"},
          {"127.0.0.1:0", "127.0.0.1:7000", "neither an interface nor a host"},
          {"192.0.2.7:0", "lo", "127.0.0.1 is on loopback"},
      }));
  RunningNode node({"--listen", listen, "--data-address", address});
  CHECK(node.exit_code() > 0);
  CHECK_THAT(node.log(), Catch::Contains(explanation));
}

}  // namespace
}  // namespace far::testing
