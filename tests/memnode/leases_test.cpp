#include "memnode/lease_table.h"

#include <array>
#include <map>

#include "tests/support/catch.h"

namespace far::memnode {
namespace {

using Tenants = std::map<std::uint64_t, transport::Tenant>;

/// Notes whose each session is.
class NotingServer final : public transport::Server {
 public:
  explicit NotingServer(Tenants& tenants) : tenants_(tenants) {}

  std::uint16_t port() const override { return 0; }
  void open_session(std::uint64_t session, const transport::Secret& /*secret*/,
                    transport::Tenant tenant) override {
    tenants_[session] = tenant;
  }
  void cut_off_below(std::uint64_t /*session*/, std::uint64_t /*epoch*/) override {}
  void close_session(std::uint64_t /*session*/) override {}
  transport::SlabKey expose(std::uint64_t /*session*/, std::uint64_t slab,
                            std::span<std::byte> /*memory*/,
                            transport::Rights /*rights*/) override {
    return {.id = slab};
  }
  void withdraw(std::uint64_t /*session*/, std::uint64_t /*slab*/) override {}
  Traffic traffic() const override { return {}; }

 private:
  Tenants& tenants_;
};

TEST_CASE("the data server learns each session's host, and the priority that the flags give it") {
  LeaseTable::Limits limits{.capacity = mib(16), .sessions = 8};
  Flags flags("far-memnode", "");
  limits.hosts.declare(flags);
  const std::array words{"far-memnode", "--host-priority=db=6,1"};
  flags.parse(words.size(), words.data());
  Tenants tenants;
  LeaseTable leases(limits, make_ram_backing(), {.tcp = std::make_unique<NotingServer>(tenants)});
  leases.open({.session = 1, .host = "db"}, "");
  leases.open({.session = 2, .host = "db"}, "");
  leases.open({.session = 3, .host = "batch"}, "db");
  CHECK(tenants.at(1).host == tenants.at(2).host);
  CHECK(tenants.at(1).host != tenants.at(3).host);
  CHECK(tenants.at(2).priority.level == 6);
  CHECK(tenants.at(3).priority.level == 1);
}

}  // namespace
}  // namespace far::memnode
