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

/// The part of a row that lies in one line, or in one page where there are no lines.
struct Piece {
  std::uint64_t address;
  std::size_t length;
  /// Of its bytes among those of all the rows.
  std::size_t place;
  std::uint64_t frame;
};

/// Cuts rows into pieces, in order.
struct Cursor {
  bool is_at_end() const { return row == rows.addresses.size(); }
  std::uint64_t address() const { return rows.address(row) + done; }
  /// Up to the row's end, or the next multiple of `unit`.
  Piece take(std::size_t unit) {
    const std::uint64_t first = address();
    const Piece piece{first, std::min(rows.size - done, unit - (first & (unit - 1))), place, 0};
    place += piece.length;
    done += piece.length;
    if (done == rows.size) ++row, done = 0;
    return piece;
  }

  Rows rows;
  std::size_t place;
  std::size_t row = 0;
  std::size_t done = 0;
};

}  // namespace far::shim::rows
