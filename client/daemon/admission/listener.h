#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <set>

#include "client/daemon/admission/admission.h"
#include "client/system/poller.h"

namespace far {

/// Accepts connections on fard's sockets, and passes each on once its first message has come. Only
/// a few of one user's are on their way to the workers at a time; the rest wait here.
class Listener {
 public:
  using Deliver = std::function<void(Caller)>;

  /// Throws Error, also if another daemon listens there. With `for_pods`, it listens in the folder
  /// PATH.pods/open too, for every user, but only its own user can get there without a mount.
  Listener(const std::filesystem::path& path, bool for_pods, Deliver deliver);

  /// Returns when `stop` is readable.
  void serve(const Fd& stop);
  void remove_sockets() const;

 private:
  struct Entrance {
    std::filesystem::path path;
    UnixSocket socket;
    bool resume_only = false;
  };

  struct Pending {
    UntrustedSocket socket;
    std::uint32_t user = 0;
    /// It came through the socket that is open to all.
    bool resume_only = false;
    Instant deadline;
  };

  /// Listens there, and on the socket beside it for those who resume.
  void open(const std::filesystem::path& path, mode_t mode);
  void accept(const Entrance& entrance);
  /// Null if too many are on their way.
  std::shared_ptr<const void> issue_ticket(std::uint32_t user);
  void on_readable(std::uint64_t number);
  /// Returns false if the connection has to wait its turn.
  bool pass_on(std::uint64_t number);
  bool read_first_message(const Pending& pending, Caller& caller);
  void shed_pending();
  UntrustedSocket forget(std::uint64_t number);

  Deliver deliver_;
  std::vector<Entrance> entrances_;
  Poller poller_;
  /// In order of arrival.
  std::map<std::uint64_t, Pending> pending_;
  std::map<std::uint32_t, std::set<std::uint64_t>> pending_by_user_;
  /// Those whose first message has come.
  std::deque<std::uint64_t> ready_;
  /// By user. Each caller that is on its way holds a copy.
  std::map<std::uint32_t, std::weak_ptr<const void>> tickets_;
  std::uint64_t next_number_;
  std::vector<std::byte> packet_;
};

}  // namespace far
