#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/fd.h"

namespace far::cli {

/// 128 random bits, as text.
std::string random_name();

/// A private fard's files. They are on tmpfs, because fard writes its tables on every eviction.
class PrivateDirectory {
 public:
  struct Listing {
    std::filesystem::path socket;
    std::filesystem::path stands_in_for;
    bool is_ours = false;
  };

  PrivateDirectory();
  ~PrivateDirectory();

  /// Removes this user's directories whose owners were killed.
  static void remove_abandoned() noexcept;

  /// Those that have been announced, whether or not their daemons still run.
  static std::vector<Listing> list();

  /// Lets `far status` find this fard when it seeks the one at `host_socket`.
  void announce(const std::filesystem::path& host_socket) const;
  std::filesystem::path state() const;
  /// For fard to bind. No other user can reach it.
  std::filesystem::path socket() const;
  /// Gives the bound socket a second name, always the same, which anyone may open but only the job
  /// knows. A process of the job can then reach fard after it has changed its user.
  std::filesystem::path share_socket() const;

 private:
  std::filesystem::path path_;
  std::string secret_ = random_name();
  Fd lock_;
};

}  // namespace far::cli
