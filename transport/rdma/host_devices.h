#pragma once

#include <functional>
#include <list>
#include <vector>

#include "base/fd.h"
#include "transport/rdma/device.h"

namespace far::transport::rdma {

/// The devices that one driver's links have come through. Each is opened by its first link, so one
/// that appears late is used, and one that is unusable concerns only the links that need it.
class HostDevices {
 public:
  /// Must break every link on the device, which is then closed.
  using OnLoss = std::function<void(const Device& device, const std::string& cause)>;

  explicit HostDevices(OnLoss on_loss);

  /// Readable when there is an event or a notice of completion.
  int descriptor() const { return watcher_.get(); }
  /// Whether events() has ever succeeded.
  bool started() const { return events_.has_value(); }
  /// Throws Error where there is no RDMA.
  const EventChannel& events();
  /// The device that `connection` has resolved to, with all memory registered. Throws Error.
  const Device& of(rdma_cm_id* connection);
  std::uint64_t registrations() const { return registrations_; }

  void add_memory(std::span<std::byte> memory, Driver::Access access);
  void remove_memory(std::span<std::byte> memory);

  void drain_notices() const;
  /// Closes the devices that have gone, and passes the events of links on.
  void take_events(void (*handle)(const Event& event));

 private:
  struct Region {
    std::span<std::byte> memory;
    Driver::Access access;
  };

  void watch(int descriptor, ibv_context* device) const;
  void close(const ibv_context* context, const std::string& cause);

  OnLoss on_loss_;
  Fd watcher_;
  std::optional<EventChannel> events_;
  std::vector<Region> regions_;
  std::list<Device> devices_;
  std::uint64_t registrations_ = 0;
};

}  // namespace far::transport::rdma
