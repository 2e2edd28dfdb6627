#pragma once

#include <bitset>
#include <cstring>
#include <span>
#include <vector>

#include "base/units.h"
#include "runahead/machine/state.h"

namespace far::runahead {

/// A program's memory, as far as it can be read with no fault.
class PageSource {
 public:
  virtual ~PageSource() = default;
  virtual bool is_present(PageNumber page) = 0;
  /// False if it is known not to be on a node.
  virtual bool may_be_far(PageNumber /*page*/) { return true; }
  /// The bytes lie in one page, which was said to be present. It may have left.
  virtual bool read(std::uint64_t address, std::span<std::uint8_t> bytes) = 0;
};

/// A page that an instruction touched, and that is not there.
struct Miss {
  PageNumber page;
  std::uint64_t instruction = 0;
};

/// A private copy of the memory that a run touches. Stores change only the copy. What is loaded
/// from a missing page is unknown, and the page is noted once in each run.
class Memory {
 public:
  /// A set in which many instructions share each place.
  static constexpr std::size_t kInstructionPlaces = 4096;
  using Instructions = std::bitset<kInstructionPlaces>;

  explicit Memory(PageSource& source);

  /// Forgets everything.
  void begin_run();
  /// Undoes the run's stores and its look_again(), and has its misses noted again.
  void rewind();
  /// From now on, these get nothing known from a page that has not been read yet.
  void spare_reads_of(const Instructions* instructions) { spared_ = instructions; }
  PageNumber last_spared() const { return last_spared_; }
  /// Forgets that the page was missing. Returns false, and does not, if it still is.
  bool look_again(PageNumber number);
  /// No room is left to copy into, so more and more would be unknown.
  bool is_full() const { return is_full_; }
  std::size_t pages_touched() const { return pages_.size(); }
  /// By all but the quick loads and stores.
  std::uint64_t bytes_moved() const { return bytes_moved_; }
  /// How often the source has been read, which is what takes time.
  std::uint64_t source_reads() const { return source_reads_; }
  /// The caller empties it.
  std::vector<Miss>& misses() { return misses_; }

  // These two return false, having done nothing, unless the place has lately been used.
  bool load_quickly(std::uint64_t address, unsigned size, Value& value) const {
    const Recent& entry = recent_[address / kPieceSize % kRecent];
    if (entry.number != (address + 7) / kPieceSize) return false;
    const std::uint64_t mask = kAllBits >> (64 - size * 8);
    value = {word_at(&entry.piece->bytes[address % kPieceSize]) & mask,
             word_at(&entry.piece->known[address % kPieceSize]) | ~mask};
    return true;
  }
  bool store_quickly(std::uint64_t address, unsigned size, Value value) {
    const Recent& entry = recent_[address / kPieceSize % kRecent];
    Piece* const piece = entry.piece;
    if (entry.number != (address + 7) / kPieceSize || !piece->is_written) return false;
    const std::uint64_t mask = kAllBits >> (64 - size * 8);
    merge(&piece->bytes[address % kPieceSize], value.bits, mask);
    merge(&piece->known[address % kPieceSize], value.known, mask);
    return true;
  }

  // Each names the instruction that does it, or gives zero.
  Value load(std::uint64_t address, unsigned size, std::uint64_t instruction) {
    Value value = Value::of(0);
    read(address, size, &value.bits, &value.known, instruction);
    return value;
  }
  void store(std::uint64_t address, unsigned size, Value value, std::uint64_t instruction) {
    write(address, size, &value.bits, &value.known, instruction);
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
    bool is_present = false;
    bool was_read = false;
    bool was_missing = false;
    bool is_noted = false;
    /// Places in `pieces_`. The first of those stands for all that is unknown.
    std::array<std::uint16_t, kPiecesInPage> pieces{};
  };
  struct Recent {
    std::uint64_t number = kNothing;
    Piece* piece = nullptr;
  };

  static std::uint64_t word_at(const std::uint8_t* place) {
    std::uint64_t word = 0;
    std::memcpy(&word, place, sizeof word);
    return word;
  }
  static void merge(std::uint8_t* place, std::uint64_t bits, std::uint64_t mask) {
    const std::uint64_t word = (word_at(place) & ~mask) | (bits & mask);
    std::memcpy(place, &word, sizeof word);
  }
  Piece* recent(std::uint64_t address, std::size_t size) const {
    const Recent& entry = recent_[address / kPieceSize % kRecent];
    return entry.number == (address + size - 1) / kPieceSize ? entry.piece : nullptr;
  }
  std::uint16_t& place_of(PageNumber number);
  Page* page_at(std::uint64_t address, std::uint64_t instruction);
  void note_if_missing(Page& page, std::uint64_t instruction);
  std::uint16_t new_piece();
  void copy_in(Page& page, std::size_t index, std::uint64_t instruction);
  Piece& piece_at(std::uint64_t address, std::uint64_t instruction, bool may_spare);

  PageSource& source_;
  std::array<Recent, kRecent> recent_;
  std::vector<Page> pages_;
  /// A hash table of one more than each place in `pages_`.
  std::vector<std::uint16_t> index_;
  std::vector<Piece> pieces_;
  std::uint16_t pieces_used_ = 1;
  /// Some that have been read in two places in one run, and so are copied whole.
  std::array<PageNumber, 1024> dense_pages_{};
  /// The pieces that were read and then written, each with its copy from before.
  std::vector<std::pair<std::uint16_t, std::uint16_t>> originals_;
  const Instructions* spared_ = nullptr;
  PageNumber last_spared_;
  std::vector<Miss> misses_;
  std::uint64_t source_reads_ = 0;
  std::uint64_t bytes_moved_ = 0;
  bool is_full_ = false;
};

}  // namespace far::runahead
