#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "client/system/untrusted_socket.h"

namespace far {

/// Keeps files open for as long as its socket is, in messages that the socket has sent to itself.
/// Whoever has the socket reaches all of those files, and can add or remove messages.
class FileHolder {
 public:
  static Result<Fd> create();

  explicit FileHolder(Fd socket) : socket_(UnixSocket(std::move(socket))) {}

  /// These take effect at the next commit(), which skips a file that is closed by then.
  void add(const Fd& file) { files_.insert(&file); }
  void remove(const Fd& file) { files_.erase(&file); }
  /// Replaces what the socket holds. A file that it held and still holds is never let go.
  Status commit() const;
  /// New descriptors for what the socket holds, whoever put it there.
  std::vector<UntrustedFd> copy_all(std::uint32_t user) const;

  const Fd& fd() const { return socket_.fd(); }

 private:
  UntrustedSocket socket_;
  std::set<const Fd*> files_;
};

}  // namespace far
