#pragma once

#include <emmintrin.h>

#include "preload/rows/line_link.h"
#include "preload/rows/row_list.h"

namespace far::shim::rows {

/// The part of a row that lies in one line, or in one page where there are no lines.
struct Piece {
  std::uint64_t address;
  std::size_t length;
  /// Of its bytes among those of all the rows.
  std::size_t place;
  std::uint64_t frame;
};

/// As LineSets::find(), but with the usual ways it compares only the low half of each key, all at
/// once.
inline std::uint64_t guess_frame(const LineSets& sets, std::uint64_t first_frame,
                                 std::uint64_t key) {
  if (sets.ways() != LineSets::kUsualWays) return sets.find(first_frame, key);
  const auto* tags = reinterpret_cast<const __m128i*>(&sets.tag(first_frame));
  const auto compare_four = [&](const __m128i* two) {
    const __m128 keys = _mm_shuffle_ps(
        _mm_castsi128_ps(_mm_srli_epi64(two[0], LineSets::kFillBits)),
        _mm_castsi128_ps(_mm_srli_epi64(two[1], LineSets::kFillBits)), _MM_SHUFFLE(2, 0, 2, 0));
    return _mm_cmpeq_epi32(_mm_castps_si128(keys), _mm_set1_epi32(static_cast<int>(key)));
  };
  const unsigned found =
      _mm_movemask_epi8(_mm_packs_epi32(compare_four(tags), compare_four(tags + 2)));
  return found == 0 ? LineSets::kNoFrame : first_frame + std::countr_zero(found) / 2;
}

/// Cuts rows into pieces, and looks those up in the caches. It takes a group at a time through each
/// step, so that the CPU waits for their memory together. `User` has these:
///
///   on_plain(piece)         it is not in a page that is away
///   on_found(sets, piece)   its line is in that frame
///   take(sets, piece)       uses the frame, and returns false if the line has left it meanwhile
///   on_miss(piece)          it is for fard
template <typename User>
class Lookups {
 public:
  Lookups(const LineLink& link, User& user) : link_(link), user_(user) {}

  void run(Rows rows, std::size_t place) {
    Cursor next{rows, 0, 0, place};
    while (!next.is_at_end()) {
      const std::uint8_t section = link_.section_of(next.address());
      if (LineLink::is_away(section)) {
        start_group(section);
        next = fill_group(next, section);
        finish_group();
      } else {
        user_.on_plain(next.take(kPageSize));
      }
    }
  }

 private:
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
    std::size_t row;
    std::size_t done;
    std::size_t place;
  };

  /// It works on copies, which the compiler can keep in registers.
  Cursor fill_group(Cursor next, std::uint8_t section) {
    const LineLink link = link_;
    const LineSets sets = sets_;
    std::size_t count = 0;
    while (count < group_.size() && !next.is_at_end()) {
      const std::uint8_t its_section = link.section_of(next.address());
      if (its_section == section) {
        Piece piece = next.take(sets.line());
        piece.frame = sets.first_frame_of(sets.key_of(piece.address));
        sets.prefetch_set(piece.frame);
        group_[count++] = piece;
      } else if (LineLink::is_away(its_section)) {
        break;
      } else {
        user_.on_plain(next.take(kPageSize));
      }
    }
    count_ = count;
    return next;
  }

  void start_group(std::uint8_t section) {
    // Once is enough, since only what came before this call has to show.
    is_current_ = is_current_ || link_.are_caches_current();
    head_ = &link_.visit_cache(section - 1U);
    epoch_ = head_->epoch;
    sets_ = {link_.area(), head_->geometry, is_current_ ? head_->sets.load() : 0};
  }

  void finish_group() {
    const std::span group(group_.data(), count_);
    const LineSets sets = sets_;
    for (Piece& piece : group) {
      piece.frame = sets.sets() == 0 ? LineSets::kNoFrame
                                     : guess_frame(sets, piece.frame, sets.key_of(piece.address));
      if (piece.frame != LineSets::kNoFrame) user_.on_found(sets, piece);
    }
    for (Piece& piece : group) {
      if (piece.frame != LineSets::kNoFrame && !user_.take(sets, piece))
        piece.frame = LineSets::kNoFrame;
    }
    const bool is_void = head_->epoch != epoch_;
    for (const Piece& piece : group) {
      if (is_void || piece.frame == LineSets::kNoFrame) user_.on_miss(piece);
    }
  }

  const LineLink& link_;
  User& user_;
  bool is_current_ = false;
  const LineCacheHead* head_ = nullptr;
  std::uint32_t epoch_ = 0;
  LineSets sets_;
  std::size_t count_ = 0;
  std::array<Piece, 32> group_;
};

}  // namespace far::shim::rows
