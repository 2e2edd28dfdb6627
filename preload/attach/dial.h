#pragma once

#include "base/unix_socket.h"
#include "preload/report.h"
#include "preload/settings.h"

namespace far::shim {

/// A connection of the calling thread's own, for one request. A service that has changed its user
/// comes in by the socket that is open to all, where its token admits it.
inline Result<UnixSocket> dial_for_request(int timeout_seconds) {
  Result<UnixSocket> socket = UnixSocket::connect(settings().socket.view(), timeout_seconds);
  if (!socket.status().is_denial()) return socket;
  MessageBuffer path;
  path.add({settings().socket.view(), kResumeSuffix});
  return UnixSocket::connect(path.view(), timeout_seconds);
}

}  // namespace far::shim
