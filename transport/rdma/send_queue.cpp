#include "transport/rdma/send_queue.h"

namespace far::transport::rdma {
namespace {

/// A work request's id is its position in the queue, above these bits for the operation.
constexpr unsigned kOperationBits = 2;
/// A request asks for a completion of its own once this much has been posted without one. Smaller
/// ones share the next, which at 100 Gbit/s delays them by some 5 microseconds.
constexpr std::size_t kBytesPerSignal = kib(64).count;
/// Frees room in the queue pair while the rest of a long batch is still on the wire.
constexpr std::size_t kTransfersPerSignal = SendQueue::kDepth / 4;

}  // namespace

Operation SendQueue::operation_of(const ibv_wc& completion) {
  return static_cast<Operation>(completion.wr_id & ((1U << kOperationBits) - 1));
}

bool SendQueue::add(std::span<const Extent> extents, std::uint64_t tag, const Device& device) {
  bool registered = true;
  for (const Extent& extent : extents) {
    const std::span pages(extent.local, to_bytes(extent.size).count);
    registered = registered && add_piece(extent.slab, to_bytes(extent.offset), pages, device);
  }
  end_request(tag, registered);
  return registered;
}

bool SendQueue::add(const LineList& list, std::uint64_t tag, const Device& device) {
  bool registered = true;
  const auto add_each = [&](std::uint32_t Line::*offset, std::byte* local, std::size_t size) {
    for (const Line& line : list.lines) {
      registered = registered && add_piece(*line.slab, Bytes{line.*offset}, {local, size}, device);
      local += size;
    }
  };
  // One kind after the other, so that neighbours merge.
  add_each(&Line::offset, list.local, list.size.count);
  add_each(&Line::tag_offset, list.local_tags, frames::kTagSize);
  end_request(tag, registered);
  return registered;
}

void SendQueue::end_request(std::uint64_t tag, bool registered) {
  if (registered) unposted_.back().ends_request = true;
  requests_.push({tag, posted_ + unposted_.size()});
}

// A piece may run from one registration into its neighbour.
bool SendQueue::add_piece(const SlabKey& slab, Bytes offset, std::span<std::byte> piece,
                          const Device& device) {
  auto local = reinterpret_cast<std::uintptr_t>(piece.data());
  const std::uintptr_t end = local + piece.size();
  std::uint64_t remote = slab.address + offset.count;
  while (local < end) {
    const ibv_mr* memory = device.find(local);
    if (memory == nullptr) return false;
    const auto memory_end = reinterpret_cast<std::uintptr_t>(memory->addr) + memory->length;
    const auto length = static_cast<std::uint32_t>(std::min(end, memory_end) - local);
    add_transfer({{local, length, memory->lkey}, remote, slab.remote_key});
    local += length;
    remote += length;
  }
  return true;
}

void SendQueue::add_transfer(const Transfer& transfer) {
  if (!unposted_.empty()) {
    Transfer& last = unposted_.back();
    if (!last.ends_request && last.local.lkey == transfer.local.lkey &&
        last.remote_key == transfer.remote_key &&
        last.local.addr + last.local.length == transfer.local.addr &&
        last.remote_address + last.local.length == transfer.remote_address) {
      last.local.length += transfer.local.length;
      return;
    }
  }
  unposted_.push(transfer);
}

std::size_t SendQueue::start(std::size_t room) {
  const std::size_t count =
      std::min(requests_.size() - started_, std::max<std::size_t>(room, started_ == 0 ? 1 : 0));
  started_ += count;
  return count;
}

std::size_t SendQueue::postable() const {
  if (started_ == 0) return 0;
  return std::min(requests_[started_ - 1].end - posted_, kDepth - (posted_ - retired_));
}

Status SendQueue::post(ibv_qp* queue_pair, Batch& batch, Driver::Counters& counters) {
  const std::size_t count = postable();
  std::size_t quiet_bytes = 0;
  std::size_t quiet_transfers = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const Transfer transfer = unposted_.pop();
    const bool last = index + 1 == count;
    quiet_bytes += transfer.local.length;
    const bool signalled = last || ++quiet_transfers == kTransfersPerSignal ||
                           (transfer.ends_request && quiet_bytes >= kBytesPerSignal);
    if (signalled) {
      quiet_bytes = quiet_transfers = 0;
      ++counters.signalled;
    }
    batch.pieces[index] = transfer.local;
    ibv_send_wr& request = batch.requests[index];
    request.wr_id = (++posted_ << kOperationBits) | static_cast<std::uint64_t>(operation_);
    request.next = last ? nullptr : &batch.requests[index + 1];
    request.sg_list = &batch.pieces[index];
    request.num_sge = 1;
    request.opcode = operation_ == Operation::write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    request.send_flags = signalled ? IBV_SEND_SIGNALED : 0;
    request.wr.rdma = {transfer.remote_address, transfer.remote_key};
  }
  ++counters.posts;
  counters.work_requests += count;
  ibv_send_wr* rejected = nullptr;
  return {ibv_post_send(queue_pair, batch.requests.data(), &rejected)};
}

void SendQueue::retire(const ibv_wc& completion, LinkBase& link) {
  retired_ = completion.wr_id >> kOperationBits;
  while (!requests_.empty() && requests_.front().end <= retired_) {
    --started_;
    link.complete(requests_.pop().tag, {});
  }
}

void SendQueue::fail_all(Status status, LinkBase& link) {
  unposted_.clear();
  started_ = 0;
  while (!requests_.empty()) link.complete(requests_.pop().tag, status);
}

}  // namespace far::transport::rdma
