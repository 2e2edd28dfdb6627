#pragma once

#include "preload/attach/cgroup.h"
#include "proto/shim_channel.h"

/// Brings a process's pages home before it dumps core, and leaves fard what `far core` needs where
/// they cannot come.
namespace far::shim::crash {

/// Call it each time that the process attaches, on the program's thread.
void arm(Channel& channel);
/// Call it from the evictor, each time that it wakes.
void tend(Channel& channel, CgroupWatch& cgroup);

/// The evictor must then take no signal, since the one of setuid is used to stop the other threads.
bool is_under_way();

/// What the program's other threads do while the pages come.
enum class Others : bool { stop, go_on };

/// Call it from a signal handler, just before the process dies. Returns when the pages are home or
/// will not come, and at once if no core will be dumped. It blocks every signal, and uses little
/// stack.
void prepare_dump(int fatal_signal, Others others);

}  // namespace far::shim::crash
