#pragma once

#include <utility>

#include "preload/hints.h"
#include "preload/rows/lookups.h"

/// Gathers, scatters and prefetches of pieces, as they go to fard in boxes.
namespace far::shim::rows {

inline std::byte* memory_at(std::uint64_t address) { return reinterpret_cast<std::byte*>(address); }

/// Fills boxes with pieces.
class Packer {
 public:
  bool is_open() const { return box_ != nullptr; }
  bool has_room_for(std::size_t length) const {
    return count_ < RowBox::kMostPieces && bytes_ + length <= RowBox::kMostBytes;
  }
  void open(RowBox* box) { box_ = box, count_ = bytes_ = 0; }
  std::byte*& next_place() const { return box_->places[count_]; }
  std::byte* next_bytes() const { return &box_->data[bytes_]; }
  void add(std::uint64_t address, std::size_t length, std::size_t bytes) {
    box_->pieces[count_++] = {address, length};
    bytes_ += bytes;
  }
  RowBox& post(const LineLink& link) {
    box_->count = static_cast<std::uint32_t>(count_);
    link.post(*box_);
    return *std::exchange(box_, nullptr);
  }

 private:
  RowBox* box_ = nullptr;
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

/// Waits for the answer, calls `take(index, piece, its bytes in the box)` for each, and frees it.
template <typename Take>
void unpack(const LineLink& link, RowBox& box, Take take) {
  LineLink::await(box);
  const std::byte* bytes = box.data.data();
  for (std::size_t index = 0; index < box.count; ++index) {
    take(index, box.pieces[index], bytes);
    if (box.is_refused(index)) link.stop_asking_for(box.pieces[index].address);
    bytes += box.pieces[index].length;
  }
  LineLink::release(box);
}

/// Calls `by_page(place, address, length)` for each piece that no line serves.
template <typename ByPage>
class Gather {
 public:
  static constexpr bool kReadsLines = true;

  Gather(const LineLink& link, std::byte* out, ByPage by_page)
      : link_(link), out_(out), by_page_(by_page) {}

  /// Makes the cached lines that it takes from now on the first to go.
  void set_last_use(bool is_last) { is_last_use_ = is_last; }
  /// How many pieces it has asked fard for.
  std::size_t asked() const { return asked_; }

  void on_plain(const Piece& piece) { by_page_(out_ + piece.place, piece.address, piece.length); }
  static void on_found(const LineSets& sets, const Piece& piece) {
    const std::byte* bytes = sets.bytes(piece.frame) + sets.offset_of(piece.address);
    for (std::size_t ahead = 0; ahead < std::min<std::size_t>(piece.length, 256); ahead += 64) {
      __builtin_prefetch(bytes + ahead);
    }
  }
  bool take(const LineSets& sets, const Piece& piece) {
    sets.warm(piece.frame, is_last_use_ ? Heat::after_last_use : Heat::after_gather);
    return sets.read(piece.frame, piece.address, piece.length, out_ + piece.place);
  }
  void on_miss(const Piece& piece) {
    if (packer_.is_open() && !packer_.has_room_for(piece.length)) post();
    if (!packer_.is_open() && !open_box()) return on_plain(piece);
    packer_.next_place() = out_ + piece.place;
    packer_.add(piece.address, piece.length, piece.length);
    ++asked_;
  }
  void finish() {
    if (packer_.is_open()) post();
    while (oldest_ < posted_) collect();
  }

 private:
  bool open_box() {
    if (posted_ - oldest_ == boxes_.size()) collect();
    RowBox* box = link_.claim(RowBox::Kind::gather);
    while (box == nullptr && oldest_ < posted_) collect(), box = link_.claim(RowBox::Kind::gather);
    if (box == nullptr && is_patient_) box = link_.claim_patiently(RowBox::Kind::gather);
    packer_.open(box);
    return is_patient_ = box != nullptr;
  }
  void post() { boxes_[posted_++ % boxes_.size()] = &packer_.post(link_); }
  void collect() {
    RowBox& box = *boxes_[oldest_++ % boxes_.size()];
    unpack(link_, box, [&](std::size_t index, RowBox::Piece piece, const std::byte* bytes) {
      if (box.is_refused(index)) return by_page_(box.places[index], piece.address, piece.length);
      std::memcpy(box.places[index], bytes, piece.length);
    });
  }

  const LineLink& link_;
  std::byte* out_;
  ByPage by_page_;
  Packer packer_;
  /// Those that fard has, so that it works on one while the next is filled.
  std::array<RowBox*, 8> boxes_{};
  std::size_t oldest_ = 0;
  std::size_t posted_ = 0;
  std::size_t asked_ = 0;
  bool is_last_use_ = false;
  bool is_patient_ = true;
};

class Scatter {
 public:
  explicit Scatter(const LineLink& link) : link_(link) {}

  /// In one page. Once a piece waits in a box, all that follow join it, or they could overtake it.
  void write(std::uint64_t address, const std::byte* bytes, std::size_t length) {
    if (packer_.is_open() && !packer_.has_room_for(length)) finish();
    if (!packer_.is_open() && is_patient_ && LineLink::is_away(link_.section_of(address))) {
      packer_.open(link_.claim_patiently(RowBox::Kind::scatter));
      is_patient_ = packer_.is_open();
    }
    std::memcpy(packer_.is_open() ? packer_.next_bytes() : memory_at(address), bytes, length);
    if (packer_.is_open()) packer_.add(address, length, length);
  }
  void finish() {
    if (!packer_.is_open()) return;
    RowBox& box = packer_.post(link_);
    unpack(link_, box, [&](std::size_t index, RowBox::Piece piece, const std::byte* bytes) {
      if (box.is_refused(index)) std::memcpy(memory_at(piece.address), bytes, piece.length);
    });
  }

 private:
  const LineLink& link_;
  Packer packer_;
  bool is_patient_ = true;
};

class Prefetch {
 public:
  static constexpr bool kReadsLines = false;

  Prefetch(const LineLink& link, std::uint64_t batch) : link_(link), batch_(batch) {}

  /// How many lines it has asked fard for.
  std::size_t asked() const { return asked_; }

  void on_plain(const Piece& piece) {
    if (link_.section_of(piece.address) == LineArea::kLocal) return;
    if (page_count_ == pages_.size()) post_pages();
    pages_[page_count_++] = memory_at(piece.address);
  }
  static void on_found(const LineSets&, const Piece&) {}
  static bool take(const LineSets& sets, const Piece& piece) {
    return sets.warm(piece.frame, Heat::after_prefetch), true;
  }
  void on_miss(const Piece& piece) {
    if (packer_.is_open() && !packer_.has_room_for(0)) packer_.post(link_);
    if (!packer_.is_open()) {
      RowBox* box = link_.claim(RowBox::Kind::prefetch);
      is_full_ = is_full_ || box == nullptr;
      if (box == nullptr) return;
      box->batch.store(batch_, std::memory_order_relaxed);
      packer_.open(box);
    }
    packer_.add(piece.address, piece.length, 0);
    ++asked_;
  }
  /// Returns whether there has been room for everything so far.
  bool post_pages() {
    const std::size_t count = std::exchange(page_count_, 0);
    if (count > 0 && hints::post_fetches(std::span(pages_).first(count), 1) < count)
      is_full_ = true;
    return !is_full_;
  }
  void finish() {
    if (packer_.is_open()) packer_.post(link_);
  }

 private:
  const LineLink& link_;
  std::uint64_t batch_;
  Packer packer_;
  std::array<const void*, 64> pages_;
  std::size_t page_count_ = 0;
  std::size_t asked_ = 0;
  bool is_full_ = false;
};

}  // namespace far::shim::rows
