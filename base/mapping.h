#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <utility>

#include "base/fd.h"
#include "base/units.h"

namespace far {

/// Owns one readable and writable mapping. Every factory throws Error.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  /// Private zeros that take memory only where they are written.
  static Mapping anonymous(Bytes size);
  /// The same, on huge pages where the kernel has them.
  static Mapping huge(Bytes size);
  /// The first `size` bytes of a file, which may be shorter for now.
  static Mapping shared(const Fd& file, Bytes size);

  std::byte* data() const { return bytes_.data(); }
  std::span<std::byte> bytes() const { return bytes_; }
  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(bytes_.data());
  }

 private:
  Mapping(Bytes size, int flags, int file);

  std::span<std::byte> bytes_;
};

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
