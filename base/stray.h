#pragma once

#include <cstdint>

#include "base/fd.h"

namespace far {

/// A descriptor that a user sent, and that may be of any kind. Closing a lingering socket or a
/// FUSE file waits for as long as its sender likes, so a thread for that user alone does it.
class Stray {
 public:
  Stray() = default;
  Stray(Fd descriptor, std::uint32_t user) : descriptor_(std::move(descriptor)), user_(user) {}
  Stray(Stray&&) noexcept = default;
  Stray& operator=(Stray&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(user_, other.user_);
    return *this;
  }
  ~Stray();

  /// How many of a user's are still to be closed.
  static std::size_t backlog(std::uint32_t user);

  bool valid() const { return descriptor_.valid(); }
  /// For reading on a thread that may wait.
  const Fd& fd() const { return descriptor_; }
  /// Each gives the descriptor up if it is of that kind, and is invalid otherwise.
  Fd take_userfault();
  Fd take_file_holder();
  Fd take_shared_memory(std::uint64_t size_bytes);

 private:
  Fd descriptor_;
  std::uint32_t user_ = 0;
};

}  // namespace far
