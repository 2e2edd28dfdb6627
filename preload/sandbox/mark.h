#pragma once

#include <cstdint>

/// Tells the programs that a sandboxed process runs what they are in. The environment may be
/// replaced, and asking the kernel may be fatal. So it is kept in the soft limit on file locks,
/// which Linux has ignored since 2.4, and which libc's own start shows a way to read.
namespace far::shim::sandbox {

enum class Mark : std::uint8_t {
  none,
  /// It has other mounts or another root, so fard's socket may be hidden.
  enclosed,
  /// It has a seccomp filter that leaves no room for the shim.
  confined,
};

/// As it was when this program started.
Mark inherited_mark();
/// Never lowers it. Keeps errno.
void raise_mark(Mark mark);
/// Takes back the last that was raised.
void undo_mark();

}  // namespace far::shim::sandbox
