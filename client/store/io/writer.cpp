#include "client/store/io/writer.h"

#include <cstring>
#include <numeric>

namespace far::store {

Writer::Writer(SlabTable& slabs, NodeSet& nodes, WriteBuffer& buffer, const Movers& movers,
               std::span<std::byte> staging)
    : slabs_(slabs),
      nodes_(nodes),
      buffer_(buffer),
      movers_(movers),
      staging_(staging),
      batches_(buffer.capacity().count),
      unused_(batches_.size()),
      next_buffer_(batches_.size()) {
  std::iota(unused_.rbegin(), unused_.rend(), 0);
  extents_.reserve(kLargestBatch);
}

void Writer::push(Queue& queue, std::uint32_t index) {
  batches_[index].next = kNone;
  (queue.first == kNone ? queue.first : batches_[queue.last].next) = index;
  queue.last = index;
}

std::uint32_t Writer::pop(Queue& queue) {
  return std::exchange(queue.first, batches_[queue.first].next);
}

void Writer::append(Batch& batch, BufferIndex buffer) {
  next_buffer_[buffer] = kNoBuffer;
  (batch.count++ == 0 ? batch.first : next_buffer_[batch.last]) = buffer;
  batch.last = buffer;
}

void Writer::add(BufferIndex buffer) {
  const SlabIndex slab = slabs_.index_of(buffer_.slot(buffer));
  if (queue_.first == kNone || batches_[queue_.last].slab != slab ||
      batches_[queue_.last].count == kLargestBatch) {
    batches_[unused_.back()] = {.slab = slab};
    push(queue_, unused_.back());
    unused_.pop_back();
  }
  append(batches_[queue_.last], buffer);
}

void Writer::send() {
  while (can_send()) {
    const std::uint32_t index = pop(queue_);
    ++sending_;
    drop_unreferenced(batches_[index]);
    advance(index);
  }
}

/// Pages that were freed while they waited need not be written.
void Writer::drop_unreferenced(Batch& batch) {
  BufferIndex next = std::exchange(batch.first, kNoBuffer);
  batch.count = 0;
  while (next != kNoBuffer) {
    const BufferIndex buffer = std::exchange(next, next_buffer_[next]);
    if (slabs_.has_one_reference(buffer_.slot(buffer))) {
      buffer_.remove(buffer);
    } else {
      append(batch, buffer);
    }
  }
}

void Writer::advance(std::uint32_t index) {
  Batch& batch = batches_[index];
  if (batch.count == 0) return retire(index);
  Slab& slab = slabs_[batch.slab];
  if (nodes_.starting() && !nodes_.copies(slab, &Node::untried).empty()) return strand(index);
  if (std::exchange(batch.generation, slab.generation) != slab.generation) batch.written = {};
  const CopySet targets = nodes_.usable_copies(slab) - slab.leaving - batch.written;
  if (!(targets & nodes_.copies(slab, &Node::needs_seals)).empty() && has_plain_page(batch)) {
    if (staged_ != kNone) return strand(index);
    stage(index);
  }
  for (const CopyIndex copy : targets) submit(index, copy);
  if (!batch.in_flight.empty()) return;
  leave_staging(index);

  if ((batch.written & (nodes_.usable_copies(slab) - slab.leaving)).empty()) {
    return strand(index);
  }
  for (const CopyIndex copy : slab.copies - batch.written) slabs_.spoil(slab, copy);
  retire(index);
}

bool Writer::has_plain_page(const Batch& batch) const {
  for (BufferIndex buffer = batch.first; buffer != kNoBuffer; buffer = next_buffer_[buffer]) {
    if (slabs_.codec().was_stored_plain(buffer_.slot(buffer))) return true;
  }
  return false;
}

void Writer::stage(std::uint32_t index) {
  staged_ = index;
  std::byte* page = staging_.data();
  for (BufferIndex buffer = batches_[index].first; buffer != kNoBuffer;
       buffer = next_buffer_[buffer], page += kPageSize) {
    std::memcpy(page, buffer_.page(buffer), kPageSize);
    slabs_.codec().conceal(buffer_.slot(buffer), page);
  }
}

void Writer::leave_staging(std::uint32_t index) {
  if (staged_ != index) return;
  staged_ = kNone;
  requeue_stranded();
}

void Writer::submit(std::uint32_t index, CopyIndex copy) {
  Batch& batch = batches_[index];
  Slab& slab = slabs_[batch.slab];
  extents_.clear();
  std::size_t position = 0;
  for (BufferIndex buffer = batch.first; buffer != kNoBuffer; buffer = next_buffer_[buffer]) {
    append_page(extents_, slab.copy(copy).key, slabs_.offset_of(buffer_.slot(buffer)),
                staged_ == index ? &staging_[position++ * kPageSize] : buffer_.page(buffer));
  }
  const RequestTag request_tag{.sender = RequestTag::Sender::writer,
                               .operation = transport::Operation::write,
                               .mover = movers_.pick(requests_++),
                               .detail = static_cast<std::uint32_t>(index * kMostCopies + copy)};
  if (!nodes_.holder(slab, copy).submit(request_tag, extents_)) return;
  batch.in_flight.add(copy);
  ++slab.in_flight[copy];
}

void Writer::on_completion(RequestTag request_tag, bool ok) {
  const auto index = static_cast<std::uint32_t>(request_tag.detail / kMostCopies);
  const auto copy = static_cast<CopyIndex>(request_tag.detail % kMostCopies);
  Batch& batch = batches_[index];
  slabs_.end_request(slabs_[batch.slab], copy);
  batch.in_flight.remove(copy);
  if (ok) batch.written.add(copy);
  if (!batch.in_flight.empty()) return;
  leave_staging(index);
  advance(index);
}

void Writer::strand(std::uint32_t index) {
  --sending_;
  batches_[index].written = {};
  stranded_pages_ += Pages{batches_[index].count};
  push(stranded_, index);
}

void Writer::retire(std::uint32_t index) {
  for (BufferIndex buffer = batches_[index].first; buffer != kNoBuffer;
       buffer = next_buffer_[buffer]) {
    buffer_.remove(buffer);
  }
  --sending_;
  unused_.push_back(index);
}

void Writer::requeue_stranded() {
  stranded_pages_ = {};
  while (stranded_.first != kNone) push(queue_, pop(stranded_));
}

void Writer::retry_stranded() {
  requeue_stranded();
  send();
}

}  // namespace far::store
