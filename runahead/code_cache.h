#pragma once

#include <unordered_map>

#include "runahead/machine/block.h"
#include "runahead/machine/memory.h"

namespace far::runahead {

/// Keeps a program's blocks once they are decoded, with what runs have learned about their exits.
class CodeCache {
 public:
  /// How a jump has gone lately.
  struct History {
    /// Where it was known: not taken, and taken.
    std::array<std::uint8_t, 2> counts{};
    std::uint64_t destination = 0;
    /// How often a guess of each way has led on to a miss, and how often to a dead end.
    std::array<std::uint8_t, 2> successes{};
    std::array<std::uint8_t, 2> failures{};
  };

  struct Entry {
    Block block;
    /// Blocks that end in the same jump share it.
    History* history = nullptr;

   private:
    friend CodeCache;
    std::vector<std::uint8_t> code_;
    std::uint32_t checked_in_ = 0;
    std::array<Entry*, 2> successors_{};
  };

  explicit CodeCache(Memory& memory) : memory_(memory) {}

  /// No earlier Entry may be used after it.
  void clear();
  /// Has each block compared with the program's code before its next use, since a JIT compiler or
  /// dlclose may have changed that.
  void doubt() { ++age_; }
  std::uint64_t bytes_decoded() const { return bytes_decoded_; }

  Entry& at(std::uint64_t address);
  /// The same, but quicker. `side` says which of two guesses to keep for `from`.
  Entry& after(Entry& from, bool side, std::uint64_t address) {
    Entry*& next = from.successors_[side];
    if (next == nullptr || next->block.start != address || next->checked_in_ != age_) {
      next = &at(address);
    }
    return *next;
  }
  /// A pass must end then.
  bool is_full() const { return bytes_kept_ > kMostBytes; }

 private:
  static constexpr std::size_t kMostBytes = mib(20).count;

  Memory& memory_;
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::unordered_map<std::uint64_t, History> histories_;
  /// Returns go to many places, and the map is slow.
  std::array<Entry*, 2048> recent_{};
  std::uint32_t age_ = 1;
  std::size_t bytes_kept_ = 0;
  std::uint64_t bytes_decoded_ = 0;
};

}  // namespace far::runahead
