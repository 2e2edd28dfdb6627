#include <sys/epoll.h>

#include <algorithm>

#include "base/error.h"
#include "base/fd.h"
#include "transport/kinds.h"
#include "transport/rdma/rdma_link.h"

namespace far::transport::rdma {
namespace {

/// Looking for connection events takes a system call, so a spinning caller does it this seldom.
constexpr auto kEventInterval = std::chrono::milliseconds(1);

class RdmaDriver final : public Driver {
 public:
  RdmaDriver() : watcher_(require(Fd::of_call(::epoll_create1(EPOLL_CLOEXEC)), "make an epoll")) {
    watch(host_.events.descriptor());
    for (ibv_context* context : open_devices()) {
      watch(host_.devices.emplace_back(context).channel()->fd);
    }
  }

  // Which device reaches a node is known only on connecting, when it is too late to refuse.
  void add_memory(std::span<std::byte> memory, Access access) override {
    try {
      for (Device& device : host_.devices) device.add_memory(memory, access);
    } catch (const Error&) {
      remove_memory(memory);
      throw;
    }
    host_.counters.registrations += host_.devices.size();
  }

  void remove_memory(std::span<std::byte> memory) override {
    for (Device& device : host_.devices) device.remove_memory(memory);
  }

  std::unique_ptr<Link> connect(const Endpoint& endpoint) override {
    return std::make_unique<RdmaLink>(host_, endpoint);
  }

  std::size_t poll(std::span<Completion> completions) override {
    for (RdmaLink* link : host_.links) link->progress();
    // Completions that are in hand go out first, but a steady flow cannot starve the events.
    const auto slack = host_.finished.empty() ? Duration{} : kEventInterval;
    if (const Instant now = Clock::now(); now >= next_event_check_ + slack) {
      handle_events();
      next_event_check_ = now + kEventInterval;
    }
    return host_.finished.hand_over(completions);
  }

  bool prepare_to_sleep() override {
    if (has_work()) return false;
    for (const Device& device : host_.devices) device.drain_notices();
    for (RdmaLink* link : host_.links) {
      link->request_notice();
      // What completed before the request raises no notice.
      link->progress();
    }
    // An event may be what ends the sleep.
    next_event_check_ = Clock::now();
    return !has_work();
  }

  int descriptor() const override { return watcher_.get(); }
  Counters counters() const override { return host_.counters; }

 private:
  void watch(int descriptor) const {
    epoll_event interest{.events = EPOLLIN};
    require(Status::of_call(::epoll_ctl(watcher_.get(), EPOLL_CTL_ADD, descriptor, &interest)),
            "watch an RDMA channel");
  }

  bool has_work() const {
    return !host_.finished.empty() || std::ranges::any_of(host_.links, &RdmaLink::can_post);
  }

  void handle_events() const {
    while (const auto event = host_.events.next()) {
      static_cast<RdmaLink*>(event->id->context)->handle(*event);
    }
  }

  LinkContext host_;
  Fd watcher_;
  Instant next_event_check_;
};

}  // namespace

std::unique_ptr<Driver> make_driver() { return std::make_unique<RdmaDriver>(); }

}  // namespace far::transport::rdma
