#include "preload/heap/bootstrap.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace far::shim::bootstrap {
namespace {

constexpr std::size_t kHeader = 16;

constinit std::atomic<std::size_t> used = 0;
constinit std::atomic<std::size_t> reserve_used = kSize;
constinit std::size_t reserve_kept = 0;

void* take(std::atomic<std::size_t>& cursor, std::size_t limit, std::size_t size,
           std::size_t alignment) {
  if (size > limit || alignment > limit) return nullptr;
  alignment = std::max(alignment, kHeader);
  std::size_t start = cursor.load(std::memory_order_relaxed);
  std::size_t offset = 0;
  do {
    offset = start + sizeof size;
    offset += -reinterpret_cast<std::uintptr_t>(area + offset) & (alignment - 1);
    if (offset + size >= limit) return nullptr;
  } while (!cursor.compare_exchange_weak(start, offset + size, std::memory_order_relaxed));
  std::memcpy(area + offset - sizeof size, &size, sizeof size);
  return area + offset;
}

}  // namespace

void* allocate(std::size_t size, std::size_t alignment) {
  return take(used, kSize, size, alignment);
}

void* allocate_from_reserve(std::size_t size, std::size_t alignment) {
  void* block = take(reserve_used, kSize + kReserve, size, alignment);
  return block == nullptr ? nullptr : std::memset(block, 0, size);
}

void reuse_reserve() {
  if (reserve_kept == 0) reserve_kept = reserve_used;
  reserve_used = reserve_kept;
}

std::size_t size_of(const void* block) {
  std::size_t size = 0;
  std::memcpy(&size, static_cast<const std::byte*>(block) - sizeof size, sizeof size);
  return size;
}

}  // namespace far::shim::bootstrap
