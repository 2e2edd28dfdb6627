#pragma once

#include <string>

#include "base/unix_socket.h"
#include "proto/runahead.h"

/// fard's end of far-runahead, the process that looks into programs for it. Any thread may use it,
/// once it has been started.
namespace far {

/// Then gives up the capabilities that only the broker needs, so call it before any thread starts.
void start_runahead_broker(bool is_wanted);
/// For the process at the other end of `connection`. The Outcome comes on the socket that this
/// returns, which never blocks, and which is closed unanswered if the process has ended.
Result<UnixSocket> send_runahead_order(const runahead::Order& order, const Fd& connection,
                                       const Fd& presence);

void note_runahead_problem(std::string_view problem);
/// Why runahead does not work, or last failed for a program, in one line; empty if it works.
std::string runahead_problem();

}  // namespace far
