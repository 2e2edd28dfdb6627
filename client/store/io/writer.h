#pragma once

#include <cstdint>
#include <vector>

#include "client/store/io/write_buffer.h"
#include "client/store/nodes/node_set.h"

namespace far::store {

/// Sends buffered pages to every copy of their slab. A page leaves the buffer when all the copies
/// that can be reached have it, and at least one can; the others are marked partial first.
class Writer {
 public:
  static constexpr std::uint32_t kLargestBatch = 256;

  /// `staging` has a page for each of a batch's.
  Writer(SlabTable& slabs, NodeSet& nodes, WriteBuffer& buffer, const Movers& movers,
         std::span<std::byte> staging);

  void add(BufferIndex buffer);
  bool can_send() const { return queue_.first != kNone && sending_ < kMostSending; }
  void send();
  void on_completion(RequestTag request_tag, bool ok);
  /// Looks again at the pages that had no node to go to.
  void retry_stranded();
  Pages stranded() const { return stranded_pages_; }

 private:
  static constexpr std::uint32_t kNone = ~std::uint32_t{0};
  /// Leaves each link room for every fetch.
  static constexpr std::size_t kMostSending = 512;

  /// Pages of one slab, chained through `next_buffer_`.
  struct Batch {
    SlabIndex slab = 0;
    BufferIndex first = kNoBuffer;
    BufferIndex last = kNoBuffer;
    std::uint32_t count = 0;
    std::uint32_t next = kNone;
    /// The slab's, when `written` was last cleared.
    std::uint16_t generation = 0;
    CopySet in_flight;
    CopySet written;
  };
  struct Queue {
    std::uint32_t first = kNone;
    std::uint32_t last = kNone;
  };

  void push(Queue& queue, std::uint32_t index);
  std::uint32_t pop(Queue& queue);
  void append(Batch& batch, BufferIndex buffer);
  void drop_unreferenced(Batch& batch);
  void advance(std::uint32_t index);
  bool has_plain_page(const Batch& batch) const;
  void stage(std::uint32_t index);
  void leave_staging(std::uint32_t index);
  void requeue_stranded();
  void submit(std::uint32_t index, CopyIndex copy);
  void strand(std::uint32_t index);
  void retire(std::uint32_t index);

  SlabTable& slabs_;
  NodeSet& nodes_;
  WriteBuffer& buffer_;
  const Movers& movers_;
  std::size_t requests_ = 0;
  /// Holds one batch that was buffered plain, sealed for a node that has turned out to need it.
  /// Sealing in the buffer would tear a page if the daemon died.
  std::span<std::byte> staging_;
  std::uint32_t staged_ = kNone;
  std::vector<Batch> batches_;
  std::vector<std::uint32_t> unused_;
  std::vector<BufferIndex> next_buffer_;
  std::vector<transport::Extent> extents_;
  Queue queue_;
  Queue stranded_;
  Pages stranded_pages_;
  std::size_t sending_ = 0;
};

}  // namespace far::store
