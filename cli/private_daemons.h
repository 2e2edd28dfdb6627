#pragma once

#include <string>

#include "cli/process.h"
#include "cli/run_options.h"

namespace far::cli {

/// A fard, and nodes where none are given, for one job. A supervisor process, which has neither the
/// terminal nor the command's streams, runs them until the last copy of the lifeline is closed.
class PrivateDaemons {
 public:
  enum class Which : bool { all, nodes };

  explicit PrivateDaemons(const RunOptions& options, Which which = Which::all);
  /// Waits until they are gone, unless they were left running.
  ~PrivateDaemons();

  /// Waits until fard serves, and returns its socket's path; with only nodes, their addresses
  /// with commas between. Throws Error.
  std::string await_socket() const;
  const Fd& lifeline() const { return lifeline_.fd(); }
  void leave_running() { left_running_ = true; }

  /// Readable when relay_log() has something to copy to standard error.
  const Fd& log() const { return log_.reader; }
  void relay_log() const;

 private:
  process::Pipe log_ = process::Pipe::open();
  UnixSocket lifeline_;
  pid_t supervisor_ = 0;
  bool left_running_ = false;
};

}  // namespace far::cli
