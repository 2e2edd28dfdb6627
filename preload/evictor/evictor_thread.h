#pragma once

#include "preload/report.h"
#include "proto/shim_channel.h"

/// Starts and ends the thread that is the process's Evictor.
namespace far::shim::evictor {

struct Started {
  /// Null if it failed.
  Channel* channel = nullptr;
  PageNumber doorbell;
  /// The page that fard fills with the process's token.
  PageNumber identity;
  std::string_view problem;
};

/// Waits until it has attached: as a new process, or as one that fard knows, like a forked child.
Started start(bool is_known);
/// Call it once the tracker has the Channel.
void allow_adoption();
/// Returns when it has looked for mappings to adopt, and fard has them.
void await_adoption();
/// Has it call `errand`, and waits for that.
void send_on(void (*errand)());
/// Returns when the thread is gone. Far pages still come back, and none leaves.
void dismiss();

/// Makes the caller the evictor of a program that has no shim. Returns the problem, if it fails.
std::string_view serve_as_guest();

}  // namespace far::shim::evictor
