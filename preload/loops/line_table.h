#pragma once

#include <array>
#include <bit>
#include <span>

#include "base/units.h"

namespace far::shim::loops {

inline constexpr std::uint64_t kLine = kShortestLine.count;

constexpr std::uint64_t line_of(std::uint64_t address) { return address & -kLine; }

/// One thread's copies of lines, by address. It only grows until it is cleared, so a line stays
/// where it is. Zeros are an empty table.
class LineTable {
 public:
  static constexpr std::size_t kCapacity = 4096;
  static constexpr std::uint64_t kAllBytes = UINT64_MAX;

  /// The masks have a bit for each byte.
  struct Line {
    std::uint64_t address;
    std::uint64_t known;
    std::uint64_t changed;
    std::uint16_t place;
    bool is_last_use;
  };

  std::span<Line> lines() { return {lines_.data(), size_}; }
  std::size_t size() const { return size_; }
  bool is_full() const { return size_ == kCapacity; }
  /// The bytes of consecutive lines are consecutive.
  std::byte* bytes_of(const Line& line) { return frames_[&line - lines_.data()].data(); }
  Line& owner_of(const std::byte* bytes) { return lines_[(bytes - frames_[0].data()) / kLine]; }

  Line* find(std::uint64_t line) {
    const std::uint16_t number = index_[place_of(line)];
    return number == 0 ? nullptr : &lines_[number - 1];
  }
  /// It must be new, and have room. None of its bytes is known.
  Line& add(std::uint64_t line) {
    const std::uint16_t place = place_of(line);
    index_[place] = static_cast<std::uint16_t>(size_ + 1);
    pages_[page_place(line)] = true;
    Line& added = lines_[size_++];
    added.address = line;
    added.known = added.changed = 0;
    added.place = place;
    return added;
  }
  /// It may err towards true.
  bool has_lines_of_page(std::uint64_t address) const { return pages_[page_place(address)]; }
  void clear() {
    for (const Line& line : lines())
      index_[line.place] = 0, pages_[page_place(line.address)] = false;
    size_ = 0;
  }

 private:
  static constexpr std::size_t kPlaces = 4 * kCapacity;

  static std::size_t hash(std::uint64_t key) {
    return key * 0x9e3779b97f4a7c15 >> (64U - std::countr_zero(kPlaces));
  }
  static std::size_t page_place(std::uint64_t address) { return hash(address / kPageSize); }
  std::uint16_t place_of(std::uint64_t line) const {
    std::size_t place = hash(line / kLine);
    while (index_[place] != 0 && lines_[index_[place] - 1].address != line) {
      place = (place + 1) % kPlaces;
    }
    return static_cast<std::uint16_t>(place);
  }

  std::size_t size_;
  /// One more than a line's number, or zero.
  std::array<std::uint16_t, kPlaces> index_;
  std::array<bool, kPlaces> pages_;
  std::array<Line, kCapacity> lines_;
  alignas(kLine) std::array<std::array<std::byte, kLine>, kCapacity> frames_;
};

}  // namespace far::shim::loops
