#pragma once

#include "preload/report.h"
#include "proto/shim_channel.h"
#include "proto/shim_messages.h"

/// The shim's one thread. It holds the connection to fard in a descriptor table of its own, and
/// moves pages, which only a thread of the same process may do.
namespace far::shim::evictor {

struct Started {
  /// Null if it failed.
  Channel* channel = nullptr;
  PageNumber doorbell;
  /// The page that fard fills with the process's token.
  PageNumber identity;
  MessageBuffer problem;
};

/// Looks up what start() needs of libc. Call it at start-up, when no lock can be held.
void prepare();

/// Starts the thread, and waits until it has attached: as a new process, or as a forked child.
const Started& start(bool as_forked_child);

}  // namespace far::shim::evictor
