#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/process.h"
#include "cli/job_connection.h"

namespace far::cli {

/// The user's command, run below a reaper process. The reaper adopts the command's orphans, so it
/// lives exactly as long as the job does, and holds descriptors open for that long.
/// If this process is killed, so is the command, as though they were one.
class Command {
 public:
  struct Launch {
    std::vector<std::string> words;
    /// Set for the command alone.
    std::map<std::string, std::string> variables;
    /// What the reaper holds; either may be -1.
    int job_connection = -1;
    int lifeline = -1;
  };
  struct Outcome {
    /// As wait() gives it.
    int status = 0;
    /// Some of the command's descendants are still running.
    bool job_goes_on = false;
  };

  explicit Command(const Launch& launch);

  /// Passes signals on, and keeps `job` open, until the command ends. Calls `on_readable` whenever
  /// `watched` is.
  Outcome wait(JobConnection& job, int watched, const std::function<void()>& on_readable) const;

 private:
  void pass_on_signals() const;

  process::SignalTrap signals_;
  UnixSocket link_;
  pid_t reaper_ = 0;
};

}  // namespace far::cli
