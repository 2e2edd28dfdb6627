#pragma once

#include <filesystem>
#include <map>

#include "base/unix_socket.h"
#include "base/userfault.h"

namespace far {

/// When the last userfaultfd of a process closes, its missing pages read as zeros, and for a child
/// that has just been forked the daemon's is the only one. So a second process, the keeper, shares
/// the daemon's descriptor table, outlives it, and hands the userfaultfds to the next daemon.
class Keeper {
 public:
  /// Takes the state directory's lock, starts this daemon's keeper and collects from the last one.
  /// Raises the limit on descriptors as far as it goes. Call it before any thread starts. Throws
  /// Error, also if another daemon has the directory.
  explicit Keeper(const std::filesystem::path& state_dir);

  /// By the numbers that they had in the last daemon.
  const std::map<int, Userfault>& inherited() const { return inherited_; }
  /// Lets the last keeper go. From here on, descriptor numbers in the state are this daemon's.
  void finish_takeover();

 private:
  void collect();

  Fd directory_;
  Fd lock_;
  UnixSocket predecessor_;
  std::map<int, Userfault> inherited_;
};

}  // namespace far
