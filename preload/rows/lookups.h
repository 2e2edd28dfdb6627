#pragma once

#include <emmintrin.h>

#include "preload/rows/line_link.h"
#include "preload/rows/row_list.h"

namespace far::shim::rows {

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
///   kReadsLines             whether an old line would do harm
///   on_plain(piece)         it is not in a page that is away
///   on_found(sets, piece)   its line is in that frame
///   take(sets, piece)       uses the frame, and returns false if the line has left it meanwhile
///   on_miss(piece)          it is for fard
template <typename User>
class Lookups {
 public:
  Lookups(const LineLink& link, User& user) : link_(link), user_(user) {}

  void run(Rows rows, std::size_t place) {
    Cursor next{rows, place};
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
    head_ = &link_.visit_cache(section - 1U);
    epoch_ = head_->epoch;
    const bool may_look = is_current(*head_);
    sets_ = {link_.area(), head_->geometry, may_look ? head_->sets.load() : 0};
  }

  /// Once is enough, since only what came before this call has to show.
  bool is_current(const LineCacheHead& head) {
    if (User::kReadsLines && head.may_lag != 0)
      return has_caught_up_ = has_caught_up_ || link_.catch_up();
    return was_current_ = was_current_ || link_.are_caches_current();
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
  bool was_current_ = false;
  bool has_caught_up_ = false;
  const LineCacheHead* head_ = nullptr;
  std::uint32_t epoch_ = 0;
  LineSets sets_;
  std::size_t count_ = 0;
  std::array<Piece, 32> group_;
};

}  // namespace far::shim::rows
