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

  /// Throws Error, also if another daemon listens there.
  Listener(std::filesystem::path path, Deliver deliver);

  /// Returns when `stop` is readable.
  void serve(const Fd& stop);
  void remove_sockets() const;

 private:
  struct Pending {
    UntrustedSocket socket;
    std::uint32_t user = 0;
    /// It came through the socket that is open to all.
    bool resume_only = false;
    Instant deadline;
  };

  void accept(const UnixSocket& listener, bool resume_only);
  /// Null if too many are on their way.
  std::shared_ptr<const void> issue_ticket(std::uint32_t user);
  void on_readable(std::uint64_t number);
  /// Returns false if the connection has to wait its turn.
  bool pass_on(std::uint64_t number);
  bool read_first_message(const Pending& pending, Caller& caller);
  void shed_pending();
  UntrustedSocket forget(std::uint64_t number);
  std::filesystem::path resume_path() const;

  std::filesystem::path path_;
  Deliver deliver_;
  UnixSocket main_;
  UnixSocket resume_;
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
