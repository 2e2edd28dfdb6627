#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

/// Gives a running program that cannot load the shim a thread that is its evictor.
///
/// The first thread is borrowed to make a new one, and is then as it was. The new one runs the
/// dynamic loader on libfar.so, with its own libc and descriptors. It is traced until it has, since
/// a loader that fails would end the whole process.
namespace far::cli {

struct Guest {
  /// The path of libfar.so, and the name by which it is to call the program.
  std::string library;
  std::string name;
  std::vector<std::string> environment;
  /// Asked while the first thread stands still.
  std::function<bool()> is_still_wanted;
};

/// Returns false if it is to be tried again later. Throws Error, and the program then runs on.
bool add_guest(pid_t pid, const Guest& guest);

}  // namespace far::cli
