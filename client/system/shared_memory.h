#pragma once

#include <atomic>
#include <cstdint>

#include "base/mapping.h"

namespace far {

/// Memory shared with a process that is not trusted. It is sealed, so that the other side cannot
/// shrink it and turn an access into SIGBUS.
class SharedMemory {
 public:
  SharedMemory() = default;
  /// Both throw Error.
  static SharedMemory create(const char* name, Bytes size);
  static SharedMemory adopt(Fd file, Bytes size);

  /// The same for every descriptor of one such memory, and zero for any other kind of file.
  static std::uint64_t identity_of(int descriptor);
  static bool is_sealed_at(const Fd& file, Bytes size);

  const Fd& fd() const { return file_; }
  std::span<std::byte> bytes() const { return mapping_.bytes(); }
  template <typename T>
  T* as() const {
    return mapping_.as<T>();
  }

  // These take whole pages of one.
  /// Spares their first use a fault. Returns false, and allocates none, unless all of them exist.
  static bool map_in(std::span<std::byte> memory);
  /// They read as zeros again, on both sides.
  static void free(std::span<std::byte> memory);

  /// Wakes every thread, of any process, that waits on `word` as a futex.
  static void wake_waiters(std::atomic<std::uint32_t>& word);

 private:
  Fd file_;
  Mapping mapping_;
};

}  // namespace far
