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
  /// Shared memories and file holders, by their identities.
  std::map<std::uint64_t, Fd> files;
  /// The identities of userfaultfds that a keeper let go, because their processes had ended.
  std::set<std::uint64_t> ended;

  /// Closes a descriptor of any other kind.
  void add(int number, Fd descriptor);
  /// Invalid if there is no such file.
  Fd copy_of_file(std::uint64_t identity) const;
};

/// A second process, which shares the daemon's descriptor table, outlives it, and hands the
/// userfaultfds to the next daemon. That serves the processes which cannot bring their own: a fork
/// that was under way, and the child of a raw fork whose ancestors have ended.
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
