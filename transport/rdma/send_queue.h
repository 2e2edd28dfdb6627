#pragma once

#include <array>

#include "transport/link_base.h"
#include "transport/rdma/device.h"

namespace far::transport::rdma {

/// Turns one lane's requests into work requests, posts them in batches, and works out from a few
/// signalled ones which requests are done: a queue pair finishes its work in order.
class SendQueue {
 public:
  static constexpr std::uint32_t kDepth = 256;

  /// Room to build one batch in. Lanes of one thread share it.
  struct Batch {
    std::array<ibv_send_wr, kDepth> requests{};
    std::array<ibv_sge, kDepth> pieces{};
  };

  explicit SendQueue(Operation operation) : operation_(operation) {}

  /// The operation of the queue that a completion belongs to.
  static Operation operation_of(const ibv_wc& completion);

  bool idle() const { return requests_.empty(); }
  bool can_post() const { return postable() > 0; }
  /// Requests that may be posted, or have been, and are not done.
  std::size_t started() const { return started_; }
  /// Lets up to `room` more requests be posted, or one if none is under way. Returns how many.
  std::size_t start(std::size_t room);
  /// Returns false if some of the local memory is not registered. The request counts either way.
  bool add(std::span<const Extent> extents, std::uint64_t tag, const Device& device);
  bool add(const LineList& list, std::uint64_t tag, const Device& device);
  Status post(ibv_qp* queue_pair, Batch& batch, Driver::Counters& counters);
  void retire(const ibv_wc& completion, LinkBase& link);
  void fail_all(Status status, LinkBase& link);

 private:
  struct Transfer {
    ibv_sge local{};
    std::uint64_t remote_address = 0;
    std::uint32_t remote_key = 0;
    bool ends_request = false;
  };
  struct Request {
    std::uint64_t tag = 0;
    /// It is done once this many transfers have been retired.
    std::uint64_t end = 0;
  };

  std::size_t postable() const;
  bool add_piece(const SlabKey& slab, Bytes offset, std::span<std::byte> piece,
                 const Device& device);
  void end_request(std::uint64_t tag, bool registered);
  void add_transfer(const Transfer& transfer);

  Operation operation_;
  Queue<Transfer> unposted_;
  Queue<Request> requests_;
  std::size_t started_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t retired_ = 0;
};

}  // namespace far::transport::rdma
