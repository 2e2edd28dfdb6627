#pragma once

#include <fcntl.h>

#include <cstdint>

#include "base/fd.h"

namespace far {

/// Means nothing to a socket, and tells a FileHolder's from the others.
inline constexpr int kFileHolderMark = O_APPEND;

/// The same for every descriptor of one FileHolder, and zero for any other file.
std::uint64_t file_holder_identity(const Fd& file);

/// A descriptor that a user sent, and that may be of any kind. Closing a lingering socket or a
/// FUSE file waits for as long as its sender likes, so a thread for that user alone does it.
class UntrustedFd {
 public:
  UntrustedFd() = default;
  UntrustedFd(Fd descriptor, std::uint32_t user)
      : descriptor_(std::move(descriptor)), user_(user) {}
  UntrustedFd(UntrustedFd&&) noexcept = default;
  UntrustedFd& operator=(UntrustedFd&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    std::swap(user_, other.user_);
    return *this;
  }
  ~UntrustedFd();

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
