#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "base/clock.h"

namespace far::store {

/// Remembers how RDMA and TCP have failed for one node, and so says when each is worth a try.
class TransportChooser {
 public:
  static constexpr std::chrono::seconds kShortestPause{1};
  static constexpr std::chrono::minutes kLongestPause{5};

  Instant rdma_due() const { return rdma_due_; }
  const std::string& why_not_rdma() const { return why_not_rdma_; }
  bool tcp_is_unreachable(Instant now) const { return now < tcp_due_; }

  /// One end has no device. Looking again costs next to nothing.
  void on_rdma_absent(std::string cause, Instant now) {
    why_not_rdma_ = std::move(cause);
    rdma_due_ = now + std::chrono::seconds(5);
  }
  /// The node has restarted, or has another device.
  void on_node_changed() {
    pause_ = {};
    rdma_due_ = tcp_due_ = {};
  }
  void on_rdma_up(Instant now) { rdma_since_ = now; }
  /// A link that comes up and then breaks in use does not shorten the pause, unless it lasted.
  /// It earns TCP another try, or links that only break would keep TCP from being tried.
  void on_rdma_failed(std::string cause, Instant now) {
    if (rdma_since_ != Instant::max()) tcp_due_ = {};
    if (std::exchange(rdma_since_, Instant::max()) <= now - kLongestPause) pause_ = {};
    why_not_rdma_ = std::move(cause);
    pause_ = std::clamp<Duration>(pause_ * 2, kShortestPause, kLongestPause);
    rdma_due_ = now + pause_;
  }
  void on_tcp_up() { tcp_due_ = {}; }
  void on_tcp_unreachable(Instant now) { tcp_due_ = now + std::chrono::minutes(1); }

 private:
  std::string why_not_rdma_;
  Duration pause_{};
  Instant rdma_due_;
  Instant rdma_since_ = Instant::max();
  Instant tcp_due_;
};

}  // namespace far::store
