#pragma once

#include <filesystem>

#include "base/error.h"
#include "base/mapping.h"

namespace far {

/// The version of every file in a worker's state directory.
inline constexpr std::uint32_t kStateFormat = 9;

/// Throws Error, with the way to upgrade, if `file` is of another version.
inline void require_state_format(const std::filesystem::path& file, std::uint64_t format) {
  if (format == kStateFormat) return;
  throw Error(
      "{} has format {}, and this fard reads format {}; nothing was changed, so run the {} fard "
      "that wrote it until its programs have ended, stop it with SIGTERM, and then start this one",
      file.string(), format, kStateFormat, format < kStateFormat ? "older" : "newer");
}

/// The same for a worker's directory, if it holds a store. Opening a store writes files that the
/// other version would refuse in its turn, so check every directory before opening any.
void check_state_format(const std::filesystem::path& directory);

/// An array in a file that outlives the daemon. It grows in place, so references stay valid.
/// Elements start as zeros, and space is allocated as it grows, so a store can never raise SIGBUS.
class MappedFile {
 public:
  /// Opens or creates `path`, and fills its holes. An empty path gives memory with no name, for
  /// tests.
  MappedFile(const std::filesystem::path& path, Bytes largest);

  Bytes size() const { return size_; }
  /// Fails with ENOSPC when the file system is full, and with EFBIG past `largest`.
  Status grow_to(Bytes size);
  /// Whether growing to `size` would leave others an eighth of the file system, or else 64 MiB.
  bool leaves_room_at(Bytes size) const;
  template <typename T>
  std::span<T> elements() const {
    return {mapping_.as<T>(), size_.count / sizeof(T)};
  }

 private:
  Fd file_;
  Mapping mapping_;
  Bytes size_;
};

/// Keeps the compiler from moving stores across it. A killed process's stores reach a mapped file
/// in program order, so this is all that a write-then-publish step needs.
inline void order_stores() { asm volatile("" ::: "memory"); }

}  // namespace far
