#include "client/store/io/write_buffer.h"

namespace far::store {

WriteBuffer::WriteBuffer(const State& state, SlabTable& slabs)
    : slabs_(slabs),
      slots_(state.buffer_slots()),
      memory_(state.buffers()),
      buckets_(std::bit_ceil(slots_.size()), kNoBuffer),
      next_in_bucket_(slots_.size(), kNoBuffer) {
  for (BufferIndex buffer = 0; buffer < slots_.size(); ++buffer) {
    if (slots_[buffer] != Slot::none) index(buffer);
  }
}

const std::byte* WriteBuffer::find(Slot slot) const {
  if (slabs_.slab_of(slot).buffered == 0) return nullptr;
  BufferIndex buffer = buckets_[bucket_of(slot)];
  while (buffer != kNoBuffer && slots_[buffer] != slot) buffer = next_in_bucket_[buffer];
  return buffer == kNoBuffer ? nullptr : page(buffer);
}

BufferIndex WriteBuffer::add(Slot slot, const std::byte* content, KeyId key, Reading reading) {
  // Starting again whenever it empties keeps a light load within the CPU's cache.
  if (used_ == Pages{}) cursor_ = 0;
  while (slots_[cursor_] != Slot::none) cursor_ = cursor_ + 1 == slots_.size() ? 0 : cursor_ + 1;
  slabs_.codec().encode(slot, content, page(cursor_), key, reading);
  order_stores();
  slots_[cursor_] = slot;
  order_stores();
  index(cursor_);
  return cursor_;
}

void WriteBuffer::index(BufferIndex buffer) {
  const Slot slot = slots_[buffer];
  next_in_bucket_[buffer] = std::exchange(buckets_[bucket_of(slot)], buffer);
  slabs_.retain(slot);
  ++slabs_.slab_of(slot).buffered;
  used_ += Pages{1};
}

void WriteBuffer::remove(BufferIndex buffer) {
  const Slot slot = std::exchange(slots_[buffer], Slot::none);
  order_stores();
  BufferIndex* link = &buckets_[bucket_of(slot)];
  while (*link != buffer) link = &next_in_bucket_[*link];
  *link = next_in_bucket_[buffer];
  --slabs_.slab_of(slot).buffered;
  slabs_.release(slot);
  used_ -= Pages{1};
}

}  // namespace far::store
