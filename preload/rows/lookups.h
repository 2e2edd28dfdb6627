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
    for (std::size_t row = 0; row < rows.addresses.size(); ++row) {
      std::uint64_t address = rows.address(row);
      for (std::size_t left = rows.size; left > 0;) {
        const std::size_t length = add(address, left, place);
        address += length, place += length, left -= length;
      }
    }
    finish_group();
  }

 private:
  /// Returns how much of the row it took.
  std::size_t add(std::uint64_t address, std::size_t left, std::size_t place) {
    const std::uint8_t section = link_.section_of(address);
    if (!LineLink::is_away(section)) {
      const std::size_t length = std::min(left, kPageSize - address % kPageSize);
      user_.on_plain({address, length, place, 0});
      return length;
    }
    if (section != section_ || count_ == group_.size()) start_group(section);
    const std::size_t length = std::min(left, sets_.line() - sets_.offset_of(address));
    const std::uint64_t first_frame = sets_.first_frame_of(sets_.key_of(address));
    sets_.prefetch_set(first_frame);
    group_[count_++] = {address, length, place, first_frame};
    return length;
  }

  void start_group(std::uint8_t section) {
    finish_group();
    section_ = section;
    // Once is enough, since only what came before this call has to show.
    is_current_ = is_current_ || link_.are_caches_current();
    head_ = &link_.visit_cache(section - 1U);
    epoch_ = head_->epoch;
    sets_ = {link_.area(), head_->geometry, is_current_ ? head_->sets.load() : 0};
  }

  void finish_group() {
    const std::span group(group_.data(), std::exchange(count_, 0));
    section_ = 0;
    if (group.empty()) return;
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
  std::uint8_t section_ = 0;
  const LineCacheHead* head_ = nullptr;
  std::uint32_t epoch_ = 0;
  LineSets sets_;
  std::size_t count_ = 0;
  std::array<Piece, 32> group_;
};

}  // namespace far::shim::rows
