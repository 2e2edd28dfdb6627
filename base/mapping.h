#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "base/fd.h"
#include "base/units.h"

namespace far {

/// MADV_COLLAPSE, which Debian 12's libc lacks.
inline constexpr int kCollapse = 25;

/// Owns one mapping. Every factory throws Error.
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
  /// The same at the start of a chunk, where any huge pages of the file stay whole.
  static Mapping shared_by_chunks(const Fd& file, Bytes size);
  static Mapping read_only(const Fd& file, Bytes size);

  std::byte* data() const { return bytes_.data(); }
  std::span<std::byte> bytes() const { return bytes_; }
  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(bytes_.data());
  }

 private:
  Mapping(Bytes size, int protection, int flags, int file, void* address = nullptr);

  std::span<std::byte> bytes_;
};

}  // namespace far
