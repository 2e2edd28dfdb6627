#pragma once

#include <vector>

#include "client/pager/lines/away_pages.h"

namespace far {

/// fard's own copy of a posted RowBox, since the program can rewrite that at any time.
struct RowRequest {
  using Kind = shim::RowBox::Kind;

  struct Piece {
    enum class State : std::uint8_t { waiting, asked, served, refused };

    PageNumber page() const { return PageNumber::containing(address); }

    std::uint64_t address = 0;
    /// Of its bytes in the box.
    std::uint32_t place = 0;
    std::uint16_t length = 0;
    State state = State::waiting;
  };

  /// Refuses the pieces that make no sense, and those that together want most of a page.
  RowRequest(shim::RowBox& its_box, Instant now);

  std::span<std::byte> bytes_of(const Piece& piece) const {
    return {&box.data[piece.place], piece.length};
  }
  /// Hands the box back. Returns whether a thread has to be woken.
  bool answer() const;

  shim::RowBox& box;
  Kind kind;
  std::vector<Piece> pieces;
  std::size_t bytes = 0;
  Instant since;
  /// No event was under way at some time after it was posted.
  bool is_in_order = false;
  /// None before this one waits.
  std::size_t first_waiting = 0;
  std::size_t flights = 0;
  std::size_t overlaid = 0;
  /// Its process's count of those, when it last looked in the caches.
  std::uint64_t landings_seen = UINT64_MAX;
};

}  // namespace far
