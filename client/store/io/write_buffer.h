#pragma once

#include <cstdint>
#include <vector>

#include "client/store/slots/slab_table.h"

namespace far::store {

using BufferIndex = std::uint32_t;
inline constexpr BufferIndex kNoBuffer = ~BufferIndex{0};

/// Pages on their way to the nodes, as the nodes will hold them, in a file that outlives the
/// daemon. Each holds a reference to its slot.
class WriteBuffer {
 public:
  /// Takes over the pages that the last daemon left.
  WriteBuffer(const State& state, SlabTable& slabs);

  Pages capacity() const { return Pages{slots_.size()}; }
  Pages used() const { return used_; }
  std::span<std::byte> memory() const { return memory_; }
  /// Slot::none where the buffer is free.
  Slot slot(BufferIndex buffer) const { return slots_[buffer]; }
  std::byte* page(BufferIndex buffer) const { return &memory_[buffer * kPageSize]; }
  /// Null if the slot's page is not here.
  const std::byte* find(Slot slot) const;

  /// A buffer must be free.
  BufferIndex add(Slot slot, const std::byte* content, KeyId key, Reading reading);
  void remove(BufferIndex buffer);

 private:
  std::size_t bucket_of(Slot slot) const {
    return static_cast<std::size_t>(slot) & (buckets_.size() - 1);
  }
  void index(BufferIndex buffer);

  SlabTable& slabs_;
  std::span<Slot> slots_;
  std::span<std::byte> memory_;
  std::vector<BufferIndex> buckets_;
  std::vector<BufferIndex> next_in_bucket_;
  BufferIndex cursor_ = 0;
  Pages used_;
};

}  // namespace far::store
