#pragma once

#include "base/fd.h"
#include "proto/shim_messages.h"

/// The secret that keeps this process in its job whatever its user. `far run` hands it down in
/// FAR_JOB_KEY. Without that, a process that gives up root leaves a pass for the programs that it
/// runs: a connection that holds the job open, and has the key waiting in it.
namespace far::shim::job_key {

/// Takes the text of FAR_JOB_KEY, or else looks for a pass. Returns false if the text is no key.
bool inherit(std::string_view text, bool job_is_named);
bool came_from_far_run();

/// Zeros if there is none. A new program in a job with no name starts a job of its own, unless it
/// is `shut_out` of fard's main socket.
Token get(bool shut_out);
void set(const Token& key);
/// `connection` must have a Pass to read.
void leave_pass(const Fd& connection);

}  // namespace far::shim::job_key
