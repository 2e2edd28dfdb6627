#pragma once

#include <filesystem>
#include <map>
#include <thread>

#include "base/mailbox.h"
#include "base/unix_socket.h"
#include "client/api/user_server.h"

namespace far::api {

/// Listens beside fard's socket, and hands each connection to the server of the user who made it.
/// gRPC starts with the first connection, on this thread, so it costs a restart nothing.
class Api {
 public:
  /// Its socket gets the owner, group and mode of `main_socket`. The workers must be open. Throws
  /// Error.
  Api(const std::filesystem::path& main_socket, Workers& workers, shared::Service& regions);

  void remove_socket() const;

 private:
  struct User {
    explicit User(const Control& control) : server(control) {}

    UserServer server;
    /// Copies, kept only to count those that are open.
    std::vector<UnixSocket> connections;
  };

  void run(const std::stop_token& stop);
  void admit(UnixSocket connection);
  void forget_closed();

  std::filesystem::path path_;
  Workers& workers_;
  shared::Service& regions_;
  UnixSocket listener_;
  std::map<Owner, User> users_;
  Mailbox<bool> stop_bell_;
  std::jthread thread_;
};

}  // namespace far::api
