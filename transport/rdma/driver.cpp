#include <algorithm>

#include "base/error.h"
#include "transport/kinds.h"
#include "transport/rdma/rdma_link.h"

namespace far::transport::rdma {
namespace {

/// Looking for connection events takes a system call, so a spinning caller does it this seldom.
constexpr auto kEventInterval = std::chrono::milliseconds(1);

class RdmaDriver final : public Driver {
 public:
  RdmaDriver()
      : host_{HostDevices([this](const Device& device, const std::string& cause) {
          for (RdmaLink* link : host_.links) {
            if (link->device() == &device) link->fail({ENODEV}, cause);
          }
        })} {}

  std::string why_unusable() override {
    if (std::string cause = why_no_device(); !cause.empty()) return cause;
    try {
      host_.devices.events();
    } catch (const Error& error) {
      return error.what();
    }
    return {};
  }

  void add_memory(std::span<std::byte> memory, Access access) override {
    host_.devices.add_memory(memory, access);
  }
  void remove_memory(std::span<std::byte> memory) override { host_.devices.remove_memory(memory); }

  std::unique_ptr<Link> connect(const Endpoint& endpoint) override {
    return std::make_unique<RdmaLink>(host_, endpoint);
  }

  std::size_t poll(std::span<Completion> completions) override {
    if (!host_.devices.started()) return 0;
    for (RdmaLink* link : host_.links) link->progress();
    // Completions that are in hand go out first, but a steady flow cannot starve the events.
    const auto slack = host_.finished.empty() ? Duration{} : kEventInterval;
    if (const Instant now = Clock::now(); now >= next_event_check_ + slack) {
      host_.devices.take_events(
          [](const Event& event) { static_cast<RdmaLink*>(event.id->context)->handle(event); });
      next_event_check_ = now + kEventInterval;
    }
    return host_.finished.hand_over(completions);
  }

  bool prepare_to_sleep() override {
    if (!host_.devices.started()) return true;
    if (has_work()) return false;
    host_.devices.drain_notices();
    bool changed = false;
    for (RdmaLink* link : host_.links) {
      const Link::State before = link->state();
      link->request_notice();
      // What completed before the request raises no notice.
      link->progress();
      changed = changed || link->state() != before;
    }
    // An event may be what ends the sleep.
    next_event_check_ = Clock::now();
    return !changed && !has_work();
  }

  int descriptor() const override { return host_.devices.descriptor(); }
  Counters counters() const override {
    Counters counters = host_.counters;
    counters.registrations = host_.devices.registrations();
    return counters;
  }

 private:
  bool has_work() const {
    return !host_.finished.empty() || std::ranges::any_of(host_.links, &RdmaLink::can_post);
  }

  LinkContext host_;
  Instant next_event_check_;
};

}  // namespace

std::unique_ptr<Driver> make_driver() { return std::make_unique<RdmaDriver>(); }

}  // namespace far::transport::rdma
