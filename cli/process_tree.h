#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "base/units.h"

/// What /proc says of a job's processes. Any of them may end at any time, and then reads as empty.
namespace far::cli {

struct ProcessFacts {
  pid_t pid = 0;
  std::string name;
  Bytes resident;
  Bytes peak_resident;
  Bytes anonymous;
  Bytes shared;
  Bytes file;
  pid_t parent = 0;
  /// The strict mode counts as more than any number.
  std::uint64_t seccomp_filters = 0;
  bool is_stopped = false;

  static ProcessFacts of(pid_t pid);
};

/// Those that still run, parents first.
std::vector<pid_t> descendants_of(pid_t root);
/// The whole of /proc/PID/`name`.
std::string read_proc(pid_t pid, const std::string& name);
/// Of the whole machine.
Bytes anonymous_memory();
/// Whether libfar.so has attached it, or is doing so.
bool runs_evictor(pid_t pid);
/// Whether it has yet to call exec, and so has its parent's memory, or a copy.
bool is_mere_fork(pid_t pid);

}  // namespace far::cli
