#pragma once

#include <array>
#include <vector>

#include "transport/rdma/host_devices.h"
#include "transport/rdma/send_queue.h"

namespace far::transport::rdma {

class RdmaLink;

/// The part of a driver that its links use.
struct LinkContext {
  HostDevices devices;
  std::vector<RdmaLink*> links;
  PendingCompletions finished;
  Driver::Counters counters;
  SendQueue::Batch batch;
};

/// Three queue pairs to one node, and one completion queue that dies with them. It is up once a
/// page has passed on each.
class RdmaLink final : public LinkBase {
 public:
  RdmaLink(LinkContext& host, const Endpoint& endpoint);
  ~RdmaLink() override { std::erase(host_.links, this); }

  /// For an event on a connection whose owner is this link.
  void handle(const Event& event);
  /// Posts what is queued and collects what is done, without a system call on a real card.
  void progress();
  /// Asks for a notice on the device's channel at the next completion, if one is to come.
  void request_notice();
  bool can_post() const;
  /// Null until its route is known, and once it has broken.
  const Device* device() const { return device_; }
  void limit_requests(std::uint32_t most) override;

 private:
  struct Lane {
    SendQueue queue;
    Connection connection;
  };

  void enqueue(Operation operation, std::span<const Extent> extents, std::uint64_t tag) override;
  void enqueue(Operation operation, const LineList& list, std::uint64_t tag) override;
  void on_queued(bool registered);
  void shut_down(Status status) override;
  Lane& lane_for(Operation operation) { return lanes_[static_cast<std::size_t>(operation)]; }
  bool idle() const;
  void adopt_device(rdma_cm_id* id);
  Status start_connecting(rdma_cm_id* id);
  Status start_trial(const Event& accepted);
  void end_trial(const ibv_wc& completion);
  void handle_rejection(const Event& event);
  void start_requests();
  void post();
  void collect();

  LinkContext& host_;
  const Device* device_ = nullptr;
  std::size_t granted_ = kMostRequests;
  std::size_t trials_in_flight_ = 0;
  CompletionQueue completions_;
  std::array<Lane, kLanes.size()> lanes_{Lane{SendQueue(kLanes[0])}, Lane{SendQueue(kLanes[1])},
                                         Lane{SendQueue(kLanes[2])}};
};

}  // namespace far::transport::rdma
