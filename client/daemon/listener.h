#pragma once

#include <filesystem>
#include <functional>
#include <map>

#include "base/poller.h"
#include "client/daemon/reception.h"

namespace far {

/// Accepts connections on fard's sockets, and passes each on once its first message has come.
class Listener {
 public:
  using Deliver = std::function<void(Caller)>;

  /// Throws Error, also if another daemon listens there.
  Listener(std::filesystem::path path, mode_t mode, Deliver deliver);

  /// Returns when `stop` is readable.
  void serve(const Fd& stop);
  void remove_sockets() const;

 private:
  struct Pending {
    UnixSocket socket;
    /// It came through the socket that is open to all.
    bool resume_only = false;
    Instant deadline;
  };

  void accept(const UnixSocket& listener, bool resume_only);
  void receive(std::uint64_t number);
  void forget(std::map<std::uint64_t, Pending>::iterator pending);
  std::filesystem::path resume_path() const;

  std::filesystem::path path_;
  Deliver deliver_;
  UnixSocket main_;
  UnixSocket resume_;
  Poller poller_;
  /// In order of arrival.
  std::map<std::uint64_t, Pending> pending_;
  std::uint64_t next_number_;
  int highest_descriptor_;
  std::vector<std::byte> packet_;
};

}  // namespace far
