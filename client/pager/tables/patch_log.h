#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <span>

#include "client/store/page_store.h"
#include "client/store/state_file.h"

namespace far {

/// The file in which scattered writes outlive the daemon: a ring of patches, and the slot that each
/// alias stands for. Every change is one store, and all that is read back is checked first.
class PatchLog {
 public:
  /// Counts bytes, and wraps around.
  using Position = std::uint32_t;
  /// No patch starts here, since they are aligned.
  static constexpr Position kNone = 1;

  /// Whose section a patch was written to.
  struct Origin {
    bool operator==(const Origin&) const = default;

    std::uint16_t job = 0;
    std::uint8_t section = 0;
  };
  /// So many bytes of the page are left as they are, after the patch's first `after`. Two fields of
  /// a structure then take one patch.
  struct Gap {
    static constexpr std::size_t kMost = 63;

    std::uint8_t after;
    std::uint8_t length;
  };
  /// Its bytes follow it.
  struct Patch {
    const std::byte* bytes() const { return reinterpret_cast<const std::byte*>(this + 1); }
    /// Of what it covers in the page.
    std::size_t span() const { return std::size_t{length} + gap_length; }
    Origin origin() const { return {job, section}; }

    std::uint64_t check = 0;
    std::uint32_t alias = 0;
    /// The alias's patch before it, unless there is none that matters.
    Position previous = kNone;
    std::uint32_t offset : 13 = 0;
    std::uint32_t length : 13 = 0;
    std::uint32_t gap_length : 6 = 0;
    std::uint8_t gap_after = 0;
    std::uint8_t section = 0;
    std::uint16_t job = 0;
  };
  static constexpr std::size_t room_for(std::size_t length) {
    return sizeof(Patch) + (length + alignof(Patch) - 1) / alignof(Patch) * alignof(Patch);
  }

  /// The ring has `most` bytes, a power of two that holds the largest batch of patches, or fewer in
  /// a small file system. The first reserve() makes the file, in memory if `path` is empty. One
  /// that is damaged opens with no aliases.
  PatchLog(std::filesystem::path path, Bytes most);

  /// Makes sure that the ring exists, and that there is a place for so many aliases.
  bool reserve(std::size_t aliases);
  std::size_t alias_capacity() const { return aliases_.size(); }
  /// Nothing if its record is damaged.
  std::optional<Slot> base_of(std::uint32_t alias) const;
  void set_base(std::uint32_t alias, Slot base);

  std::size_t size() const { return size_; }
  std::size_t used() const { return head_ - tail_; }
  Position tail() const { return tail_; }
  Position head() const { return head_; }
  /// There must be room_for() it. Returns where it is.
  Position append(Patch patch, const std::byte* bytes);
  /// Null if it is damaged.
  const Patch* read(Position position) const;
  /// Starts to bring it into the CPU's cache. Returns its `previous`, unchecked.
  Position touch(Position position) const;
  void drop_before(Position position);

  /// How often it has changed. That tells it from an earlier copy, however intact.
  std::uint64_t age() const { return age_; }

 private:
  struct Header {
    std::uint64_t head;
    std::uint64_t tail;
    std::uint64_t size;
    std::uint64_t age;
  };

  void open();
  bool take_over();
  void map_parts();
  bool is_sound() const;
  void commit(std::uint64_t& word, std::uint32_t value, std::uint64_t place);
  Patch* at(Position position) const {
    return reinterpret_cast<Patch*>(ring_ + (position & (size_ - 1)));
  }

  std::filesystem::path path_;
  std::size_t most_;
  std::size_t size_ = most_;
  std::optional<MappedFile> file_;
  Header* header_ = nullptr;
  /// A patch that starts near its end runs on past it, so that none is split.
  std::byte* ring_ = nullptr;
  std::span<std::uint64_t> aliases_;
  Position head_ = 0;
  Position tail_ = 0;
  std::uint64_t age_ = 0;
};

}  // namespace far
