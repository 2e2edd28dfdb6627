#include "client/store/nodes/drivers.h"

#include "base/error.h"
#include "client/store/nodes/spread_driver.h"

namespace far::store {

using transport::Driver;
using transport::Kind;

Drivers::Drivers(TransportChoice choice, const DriverFactory& make, Movers& movers,
                 std::span<std::byte> source, std::span<std::byte> target) {
  const auto start = [&](Kind kind, TransportChoice only) -> Entry {
    if (choice != only && choice != TransportChoice::automatic) {
      return {.why_not = "--transport rules it out"};
    }
    try {
      // An RDMA device moves the bytes itself, so a mover would have nothing to do.
      auto driver =
          kind == Kind::rdma ? make(kind) : spread_over(movers, [&] { return make(kind); });
      driver->add_memory(source, Driver::Access::source);
      driver->add_memory(target, Driver::Access::target);
      all_.push_back(driver.get());
      return {.driver = std::move(driver)};
    } catch (const Error& error) {
      if (choice == only) throw;
      return {.why_not = error.what()};
    }
  };
  rdma_ = start(Kind::rdma, TransportChoice::rdma);
  tcp_ = start(Kind::tcp, TransportChoice::tcp);
  // The first look loads the cards' libraries, which should not count against a link's deadline.
  const std::string no_rdma = why_not(Kind::rdma);
  if (tcp_.driver || no_rdma.empty()) return;
  if (choice == TransportChoice::rdma) throw Error("{}", no_rdma);
  throw Error("no transport works. TCP: {}. RDMA: {}", tcp_.why_not, no_rdma);
}

void Drivers::add_target(std::span<std::byte> memory) {
  for (Driver* driver : all_) driver->add_memory(memory, Driver::Access::target);
}

void Drivers::remove_target(std::span<std::byte> memory) {
  for (Driver* driver : all_) driver->remove_memory(memory);
}

}  // namespace far::store
