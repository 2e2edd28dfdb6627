#pragma once

#include <cstddef>

/// A few freed large blocks that stay mapped, while a program keeps taking the same sizes again.
/// That spares it an unmap, a map, and the faults and zeros of new pages.
namespace far::shim::spare_blocks {

// These two need the LayoutLock.
/// A block of exactly `length` with any content, or null.
std::byte* take(std::size_t length);
/// Keeps the block, or unmaps it.
void give(std::byte* block, std::size_t length, bool may_keep);

/// Unmaps those that would soon be written to a node. Keeps errno.
void review();

}  // namespace far::shim::spare_blocks
