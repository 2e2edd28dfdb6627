#pragma once

#include <string>

#include "runahead/process_pages.h"

namespace far::runahead {

/// The process or thread has gone, which is nobody's mistake.
struct Ended : std::exception {};

/// A thread that fard has named, as the broker finds it in /proc. Each call throws Ended or Error.
class Target {
 public:
  struct Event {
    Fd file;
    std::uint64_t robust_list = 0;
  };

  /// `thread` is as the process itself numbers it. The first thread may have ended long ago.
  Target(const Fd& pidfd, std::uint64_t thread, std::uint64_t channel);

  ProcessPages open_pages(const Fd& presence) const;
  Event open_event() const;

 private:
  Fd open(const std::string& name) const;
  bool maps_channel() const;
  bool has_gained_privilege() const;
  /// Call it after opening anything. The socket that fard knows it by outlives an exec, which may
  /// have made it a program with more privilege, and its number may have passed to another.
  void check_identity() const;

  Fd folder_;
  pid_t thread_ = 0;
  std::uint64_t channel_;
};

/// Throws the reason, if this process could sample no other.
void check_sampling();

}  // namespace far::runahead
