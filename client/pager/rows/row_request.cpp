#include "client/pager/rows/row_request.h"

namespace far {

using shim::RowBox;

RowRequest::RowRequest(RowBox& its_box, Instant now)
    : box(its_box),
      kind(box.kind),
      pieces(std::min<std::size_t>(box.count, RowBox::kMostPieces)),
      since(now) {
  order_stores();
  if (kind != Kind::gather && kind != Kind::scatter) kind = Kind::prefetch;
  const std::size_t most_bytes = kind == Kind::prefetch ? SIZE_MAX : RowBox::kMostBytes;
  std::size_t run_start = 0;
  std::size_t run_bytes = 0;
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const RowBox::Piece given = box.pieces[index];
    order_stores();
    Piece& piece = pieces[index];
    piece.address = given.address;
    if (given.length == 0 || given.length > kPageSize - given.address % kPageSize ||
        bytes + given.length > most_bytes) {
      piece.state = Piece::State::refused;
      continue;
    }
    piece.place = static_cast<std::uint32_t>(bytes);
    piece.length = static_cast<std::uint16_t>(given.length);
    bytes += given.length;

    const bool goes_on = index > 0 && piece.page() == pieces[index - 1].page() &&
                         piece.address > pieces[index - 1].address;
    if (!goes_on) run_start = index, run_bytes = 0;
    run_bytes += piece.length;
    if (run_bytes <= kPageSize / 2) continue;
    for (; run_start <= index; ++run_start) pieces[run_start].state = Piece::State::refused;
  }
}

bool RowRequest::answer() const {
  if (kind == Kind::prefetch) return box.state.exchange(RowBox::idle) == RowBox::awaited;
  decltype(box.refused) refused{};
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    refused[index / 64] |= std::uint64_t{pieces[index].state != Piece::State::served} << index % 64;
  }
  box.refused = refused;
  return box.state.exchange(RowBox::done) == RowBox::awaited;
}

}  // namespace far
