#include "preload/heap/chunk_map.h"

#include <array>

#include "preload/kernel.h"

namespace far::shim::chunk_map {
namespace {

constexpr std::size_t kLeafEntries = 1U << 14U;
constexpr std::size_t kAddressBits = 48;
using Leaf = std::array<Entry, kLeafEntries>;

constinit std::array<std::atomic<Leaf*>, (1ULL << kAddressBits) / kChunkSize / kLeafEntries>
    leaves{};

std::size_t chunk_of(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % (1ULL << kAddressBits) / kChunkSize;
}

}  // namespace

Entry find(const void* address) {
  const std::size_t chunk = chunk_of(address);
  const Leaf* leaf = leaves[chunk / kLeafEntries].load(std::memory_order_acquire);
  return leaf == nullptr ? Entry{} : (*leaf)[chunk % kLeafEntries];
}

bool set(const void* address, Entry entry) {
  const std::size_t chunk = chunk_of(address);
  std::atomic<Leaf*>& leaf = leaves[chunk / kLeafEntries];
  if (leaf == nullptr) leaf = reinterpret_cast<Leaf*>(kernel::map_local(sizeof(Leaf)));
  if (leaf == nullptr) return false;
  (*leaf)[chunk % kLeafEntries] = entry;
  return true;
}

}  // namespace far::shim::chunk_map
