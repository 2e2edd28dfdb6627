#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <queue>
#include <vector>

#include "client/store/state_file.h"

namespace far {

/// Whether a file may grow into the last of its file system.
enum class Growth : std::uint8_t { leave_room, take_all };

/// Fixed-size records in a file that outlives the daemon. A Record's `used_by` is zero
/// while it is free: write it last to publish a record, and a kill can leave none half made.
template <typename Record>
class RecordFile {
 public:
  /// With `must_exist`, a missing or empty file is damage rather than a fresh start.
  RecordFile(const std::filesystem::path& path, std::size_t most_records, bool must_exist = false)
      : file_(path, Bytes{kHeaderSize + most_records * sizeof(Record)}), most_(most_records) {
    require(file_.grow_to(Bytes{kHeaderSize}), "write " + path.string());
    check_header(path, must_exist);
    for (std::uint32_t index = 0; index < size(); ++index) {
      if ((*this)[index].used_by == 0) free_.push(index);
    }
  }

  std::uint32_t size() const {
    return static_cast<std::uint32_t>((file_.size().count - kHeaderSize) / sizeof(Record));
  }
  Record& operator[](std::uint32_t index) const {
    return reinterpret_cast<Record*>(file_.elements<std::byte>().data() + kHeaderSize)[index];
  }

  /// Makes sure that the next `count` calls of allocate() succeed.
  Status reserve(std::size_t count, Growth growth = Growth::take_all) {
    if (free_.size() >= count) return {};
    const std::size_t before = size();
    const std::size_t needed = before + count - free_.size();
    if (needed > most_) return {EFBIG};
    const std::size_t after = std::min(most_, needed + kStep);
    const Bytes length{kHeaderSize + after * sizeof(Record)};
    if (growth == Growth::leave_room && !file_.leaves_room_at(length)) return {ENOSPC};
    const Status status = file_.grow_to(length);
    if (!status.ok()) return status;
    file_.elements<Header>().front().records = after;
    for (std::size_t index = before; index < after; ++index) {
      free_.push(static_cast<std::uint32_t>(index));
    }
    return {};
  }

  Status reserve_all() { return reserve(free_.size() + most_ - size()); }

  /// The index of a record of zeros. Throws Error if there is no room and none was reserved.
  std::uint32_t allocate() {
    require(reserve(1), "grow a table in the state directory");
    const std::uint32_t index = free_.top();
    free_.pop();
    std::memset(static_cast<void*>(&(*this)[index]), 0, sizeof(Record));
    return index;
  }

  void release(std::uint32_t index) {
    order_stores();
    (*this)[index].used_by = 0;
    order_stores();
    free_.push(index);
  }

 private:
  struct Header {
    std::uint32_t version;
    std::uint32_t record_size;
    std::uint64_t magic;
    /// The file has at least so many, unless it was cut short.
    std::uint64_t records;
  };
  static constexpr std::size_t kHeaderSize = 64;
  static constexpr std::uint64_t kMagic = 0x7367'6170'2d72'6166;  // "far-pags"
  static constexpr std::size_t kStep = std::max<std::size_t>(1, 256 * 1024 / sizeof(Record));

  void check_header(const std::filesystem::path& path, bool must_exist) {
    Header& header = file_.elements<Header>().front();
    if (!must_exist && header.magic == 0 && file_.size().count == kHeaderSize) {
      header = {.version = kStateFormat, .record_size = sizeof(Record)};
      order_stores();
      header.magic = kMagic;
    }
    if (header.magic == kMagic) require_state_format(path, header.version);
    if (header.magic != kMagic || header.record_size != sizeof(Record) ||
        (file_.size().count - kHeaderSize) % sizeof(Record) != 0 || size() < header.records) {
      throw Error("{} is damaged; stop the programs that used this state directory, then empty it",
                  path.string());
    }
  }

  MappedFile file_;
  std::size_t most_;
  /// Lowest first, which keeps the used part of the file small.
  std::priority_queue<std::uint32_t, std::vector<std::uint32_t>, std::greater<>> free_;
};

}  // namespace far
