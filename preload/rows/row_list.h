#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace far::shim::rows {

/// `size` bytes at each address.
struct Rows {
  std::uintptr_t address(std::size_t row) const {
    return reinterpret_cast<std::uintptr_t>(addresses[row]);
  }
  Rows part(std::size_t first, std::size_t most) const {
    return {addresses.subspan(first, std::min(most, addresses.size() - first)), size};
  }

  std::span<const void* const> addresses;
  std::size_t size = 0;
};

}  // namespace far::shim::rows
