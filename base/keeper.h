#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "base/unix_socket.h"
#include "base/userfault.h"

namespace far {

/// What a daemon's processes still need of its descriptors.
struct Inheritance {
  /// By the numbers that they had in that daemon.
  std::map<int, Userfault> userfaults;
  /// By SharedMemory::identity_of().
  std::map<std::uint64_t, Fd> shared_memories;
  /// The identities of userfaultfds that a keeper let go, because their processes had ended.
  std::set<std::uint64_t> ended;

  /// Closes a descriptor of any other kind.
  void add(int number, Fd descriptor);
  /// Invalid if there is no such memory.
  Fd copy_of_memory(std::uint64_t identity) const;
};

/// When the last userfaultfd of a process closes, its missing pages read as zeros, and for a child
/// that has just been forked the daemon's is the only one. So a second process, the keeper, shares
/// the daemon's descriptor table, outlives it, and hands the userfaultfds to the next daemon.
class Keeper {
 public:
  /// Takes the state directory's lock, starts this daemon's keeper and collects from the last one.
  /// Raises the limit on descriptors as far as it goes. Call it before any thread starts. Throws
  /// Error, also if another daemon has the directory.
  explicit Keeper(const std::filesystem::path& state_dir);

  const Inheritance& inherited() const { return inherited_; }
  /// Lets the last keeper go. From here on, descriptor numbers in the state are this daemon's.
  void finish_takeover();

 private:
  void collect();

  Fd directory_;
  Fd lock_;
  UnixSocket predecessor_;
  Inheritance inherited_;
};

}  // namespace far
