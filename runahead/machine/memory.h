#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "proto/runahead.h"
#include "runahead/machine/state.h"

namespace far::runahead {

/// A program's memory, as far as it can be read with no fault.
class PageSource {
 public:
  virtual ~PageSource() = default;
  virtual bool is_present(PageNumber page) = 0;
  /// The bytes lie in one page, which was present a moment ago.
  virtual bool read(std::uint64_t address, std::span<std::uint8_t> bytes) = 0;
};

/// A private copy of the memory that a run touches. Stores change only the copy. What is loaded
/// from a missing page is unknown, and the page is noted once in each run.
class Memory {
 public:
  explicit Memory(PageSource& source);

  /// Forgets all stores, and whatever else is likely to have changed since the last run.
  void begin_run();
  /// No room is left to copy into, so more and more would be unknown.
  bool is_full() const { return is_full_; }
  /// How often the source has been asked, which is what takes time.
  std::uint64_t calls() const { return calls_; }
  /// The caller empties it.
  std::vector<Miss>& misses() { return misses_; }

  // Each names the instruction that does it.
  Value load(std::uint64_t address, unsigned size, std::uint64_t instruction) {
    Value value;
    if (const Piece* piece = recent(address, sizeof value.bits)) {
      std::memcpy(&value.bits, &piece->bytes[address % kPieceSize], sizeof value.bits);
      std::memcpy(&value.known, &piece->known[address % kPieceSize], sizeof value.known);
    } else {
      read(address, size, &value.bits, &value.known, instruction);
    }
    const std::uint64_t mask = kAllBits >> (64 - size * 8);
    return {value.bits & mask, value.known | ~mask};
  }
  void store(std::uint64_t address, unsigned size, Value value, std::uint64_t instruction) {
    Piece* piece = recent(address, sizeof value.bits);
    if (piece == nullptr || !piece->is_written) {
      return write(address, size, &value.bits, &value.known, instruction);
    }
    const std::uint64_t mask = kAllBits >> (64 - size * 8);
    merge(&piece->bytes[address % kPieceSize], value.bits, mask);
    merge(&piece->known[address % kPieceSize], value.known, mask);
  }
  /// `known` has a mask for each byte.
  void read(std::uint64_t address, std::size_t size, void* bytes, void* known,
            std::uint64_t instruction);
  void write(std::uint64_t address, std::size_t size, const void* bytes, const void* known,
             std::uint64_t instruction);
  /// For an access whose bytes are of no use, which saves reading them.
  void touch(std::uint64_t address, std::size_t size, std::uint64_t instruction);

 private:
  static constexpr std::size_t kPieceSize = 512;
  static constexpr std::size_t kPiecesInPage = kPageSize / kPieceSize;
  static constexpr std::size_t kRecent = 1024;
  static constexpr std::uint64_t kNothing = kAllBits;

  struct Piece {
    std::array<std::uint8_t, kPieceSize> bytes;
    std::array<std::uint8_t, kPieceSize> known;
    bool is_written;
  };
  struct Page {
    PageNumber number{kNothing};
    std::uint32_t read_in_run = 0;
    bool is_present = false;
    bool is_written = false;
    std::uint8_t reads = 0;
    /// Places in `pieces_`. The first of those stands for all that is unknown.
    std::array<std::uint16_t, kPiecesInPage> pieces{};
  };
  struct Recent {
    std::uint64_t number = kNothing;
    Piece* piece = nullptr;
  };

  static void merge(std::uint8_t* place, std::uint64_t bits, std::uint64_t mask) {
    std::uint64_t word = 0;
    std::memcpy(&word, place, sizeof word);
    word = (word & ~mask) | (bits & mask);
    std::memcpy(place, &word, sizeof word);
  }
  Piece* recent(std::uint64_t address, std::size_t size) const {
    const Recent& entry = recent_[address / kPieceSize % kRecent];
    return entry.number == (address + size - 1) / kPieceSize ? entry.piece : nullptr;
  }
  std::uint16_t& place_of(PageNumber number);
  Page* page_at(std::uint64_t address, std::uint64_t instruction);
  std::uint16_t new_piece();
  void copy_in(Page& page, std::size_t index);
  Piece& piece_at(std::uint64_t address, std::uint64_t instruction);

  PageSource& source_;
  std::array<Recent, kRecent> recent_;
  std::vector<Page> pages_;
  /// A hash table of one more than each place in `pages_`.
  std::vector<std::uint16_t> index_;
  std::vector<Piece> pieces_;
  std::vector<std::uint16_t> free_pieces_;
  std::vector<Miss> misses_;
  std::uint32_t run_ = 0;
  std::uint64_t calls_ = 0;
  bool is_full_ = false;
};

}  // namespace far::runahead
