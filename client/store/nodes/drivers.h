#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/store/node_store.h"
#include "transport/link.h"

namespace far::store {

using DriverFactory = std::function<std::unique_ptr<transport::Driver>(transport::Kind)>;

/// The transports that this host can use, of those that the options allow.
class Drivers {
 public:
  /// Registers the store's own memory with each. Throws Error if none can be used now.
  Drivers(TransportChoice choice, const DriverFactory& make, Movers& movers,
          std::span<std::byte> source, std::span<std::byte> target);

  const std::vector<transport::Driver*>& all() const { return all_; }
  /// Null if it can never be used.
  transport::Driver* get(transport::Kind kind) const { return entry(kind).driver.get(); }
  /// Why it cannot be used now; empty if it can.
  std::string why_not(transport::Kind kind) const {
    return get(kind) != nullptr ? get(kind)->why_unusable() : entry(kind).why_not;
  }

  void add_target(std::span<std::byte> memory);
  void remove_target(std::span<std::byte> memory);

 private:
  struct Entry {
    std::unique_ptr<transport::Driver> driver;
    std::string why_not;
  };

  const Entry& entry(transport::Kind kind) const {
    return kind == transport::Kind::rdma ? rdma_ : tcp_;
  }

  Entry tcp_;
  Entry rdma_;
  std::vector<transport::Driver*> all_;
};

}  // namespace far::store
