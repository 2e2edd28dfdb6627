#include "transport/rdma/host_devices.h"

#include <sys/epoll.h>

#include <algorithm>

#include "base/error.h"

namespace far::transport::rdma {
namespace {

constexpr const char* kRemoved = "the RDMA device was removed";

}  // namespace

HostDevices::HostDevices(OnLoss on_loss)
    : on_loss_(std::move(on_loss)),
      watcher_(require(Fd::of_call(::epoll_create1(EPOLL_CLOEXEC)), "make an epoll")) {}

const EventChannel& HostDevices::events() {
  if (events_) return *events_;
  EventChannel channel;
  watch(channel.descriptor(), nullptr);
  return events_.emplace(std::move(channel));
}

const Device& HostDevices::of(rdma_cm_id* connection) {
  const auto known = std::ranges::find(devices_, connection->verbs, &Device::context);
  if (known != devices_.end()) return *known;
  Device device(events().hold_device(connection, nullptr));
  for (const Region& region : regions_) device.add_memory(region.memory, region.access);
  registrations_ += regions_.size();
  watch(device.channel()->fd, device.context());
  return devices_.emplace_back(std::move(device));
}

void HostDevices::add_memory(std::span<std::byte> memory, Driver::Access access) {
  regions_.push_back({memory, access});
  for (auto next = devices_.begin(); next != devices_.end();) {
    Device& device = *next++;
    try {
      device.add_memory(memory, access);
      ++registrations_;
    } catch (const Error& error) {
      close(device.context(), error.what());
    }
  }
}

void HostDevices::remove_memory(std::span<std::byte> memory) {
  std::erase_if(regions_,
                [&](const Region& region) { return region.memory.data() == memory.data(); });
  for (Device& device : devices_) device.remove_memory(memory);
}

void HostDevices::drain_notices() const {
  for (const Device& device : devices_) device.drain_notices();
}

void HostDevices::take_events(void (*handle)(const Event& event)) {
  std::array<epoll_event, 16> ready{};
  const int count = ::epoll_wait(watcher_.get(), ready.data(), ready.size(), 0);
  bool has_events = false;
  for (const epoll_event& entry : std::span(ready).first(std::max(count, 0))) {
    const auto* device = static_cast<const ibv_context*>(entry.data.ptr);
    has_events = has_events || device == nullptr;
    // A removed device's channel stays ready for ever. Reading it fails only on newer kernels.
    if (device != nullptr && (entry.events & (EPOLLERR | EPOLLHUP)) != 0) close(device, kRemoved);
  }
  if (!has_events) return;
  while (const auto event = events().next()) {
    if (event->id->context != nullptr) {
      handle(*event);
    } else if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      close(event->id->verbs, kRemoved);
    }
  }
}

void HostDevices::watch(int descriptor, ibv_context* device) const {
  epoll_event interest{.events = EPOLLIN, .data = {.ptr = device}};
  require(Status::of_call(::epoll_ctl(watcher_.get(), EPOLL_CTL_ADD, descriptor, &interest)),
          "watch an RDMA channel");
}

void HostDevices::close(const ibv_context* context, const std::string& cause) {
  const auto device = std::ranges::find(devices_, context, &Device::context);
  on_loss_(*device, cause);
  // libibverbs may refuse to destroy the channel of a removed device, and so leave it open.
  ::epoll_ctl(watcher_.get(), EPOLL_CTL_DEL, device->channel()->fd, nullptr);
  devices_.erase(device);
}

}  // namespace far::transport::rdma
