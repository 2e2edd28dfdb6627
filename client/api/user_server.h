#pragma once

#include <memory>

#include "base/fd.h"
#include "client/api/control.h"

namespace far::api {

/// A gRPC server for one user's connections. gRPC names a connection only by its descriptor's
/// number, which another user's may take over while a call is running; and with threads of their
/// own, users cannot crowd each other out.
class UserServer {
 public:
  /// Throws Error.
  explicit UserServer(const Control& control);
  ~UserServer();

  /// `connection` must not block.
  void serve(Fd connection);

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace far::api
