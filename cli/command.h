#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/identity.h"
#include "cli/memory_survey.h"
#include "cli/process.h"

namespace far::cli {

/// As with env and timeout, these tell far's own failures from the command's.
inline constexpr int kOwnFailureStatus = 125;
inline constexpr int kCannotExecuteStatus = 126;
inline constexpr int kNotFoundStatus = 127;

/// The user's command, run below a reaper process. The reaper adopts the command's orphans, so it
/// lives exactly as long as the job does, and holds descriptors open for that long.
/// If this process is killed, so is the command, as though they were one.
class Command {
 public:
  struct Launch {
    std::vector<std::string> words;
    /// Set for the command alone.
    std::map<std::string, std::string> variables;
    std::optional<Identity> user;
    /// What the reaper holds; either may be -1.
    int job_connection = -1;
    int lifeline = -1;
  };
  struct Outcome {
    /// As wait() gives it.
    int status = 0;
    /// Some of the command's descendants are still running.
    bool job_goes_on = false;
    MemorySurvey::Totals totals;
  };

  explicit Command(const Launch& launch);

  /// Passes signals on. Returns early if either descriptor is readable, or the command has ended;
  /// from then on, the signals that end a program end this one again.
  std::optional<Outcome> wait(int first, int second, Duration timeout);
  /// Ends every process of the job, by SIGKILL once `grace` has passed.
  void end_job(Duration grace) const;

  /// The ancestor of all of the job's processes.
  pid_t reaper() const { return reaper_; }
  /// After the outcome, it is readable once every process of the job has ended.
  const Fd& end_of_job() const { return link_.fd(); }
  /// When the latest SIGINT came.
  std::optional<Instant> interrupted_at() const { return interrupted_at_; }

 private:
  void pass_on_signals();

  process::SignalTrap signals_;
  UnixSocket link_;
  /// Zero once it is collected.
  pid_t reaper_ = 0;
  std::optional<Instant> interrupted_at_;
};

}  // namespace far::cli
