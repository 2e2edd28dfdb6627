#pragma once

#include <array>

#include "transport/address.h"
#include "transport/link_base.h"
#include "transport/tcp/stream.h"

namespace far::transport::tcp {

/// The host's end of one connection, which carries one kind of operation. Replies come in order,
/// so each one's header and pages are aimed at their places before the request is even sent.
class Lane final : public Ring::Task {
 public:
  Lane(Ring& ring, LinkBase& link, Operation operation, Fd socket, const Address& node);

  void enqueue(std::span<const Extent> extents, std::uint64_t tag);
  void enqueue(const LineList& list, std::uint64_t tag);
  void shut_down(Status status);
  void advance() override;

 private:
  struct Awaited {
    std::uint64_t tag = 0;
    /// Of the reply, with its pages.
    std::size_t length = 0;
  };

  bool is_closed() const { return link_.state() == Link::State::broken; }
  frames::Reply& reply_to(std::uint32_t sequence) { return replies_[sequence % replies_.size()]; }
  void send_request(std::span<const Extent> extents);
  void await_header(std::uint32_t sequence);
  void await_next_header();
  void take_replies();
  bool check(const frames::Reply& reply);
  void fail_on(Status status);

  LinkBase& link_;
  Operation operation_;
  Address node_;
  bool connected_ = false;
  bool accepted_ = false;
  Queue<Awaited> awaited_;
  std::uint32_t next_sequence_ = 0;
  std::uint32_t oldest_sequence_ = 0;
  /// Bytes that have come, from the start of the oldest reply.
  std::size_t arrived_ = 0;
  std::array<frames::Reply, 2 * Link::kMostRequests> replies_;
  Stream stream_;
  Ring::Call connect_;
};

}  // namespace far::transport::tcp
