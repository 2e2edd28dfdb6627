#pragma once

#include "base/unix_socket.h"
#include "runahead/process_pages.h"

namespace far::runahead {

/// The life of an interpreter, in a process of its own. It shuts itself in a sandbox, sends the
/// Outcome, and answers fard's requests until `link` closes.
[[noreturn]] void interpret(const UnixSocket& link, ProcessPages& pages);

}  // namespace far::runahead
