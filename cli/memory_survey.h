#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/clock.h"
#include "cli/process_tree.h"

namespace far::cli {

/// Follows the memory of all of a job's processes from outside, and so finds the large ones that
/// fard never hears of.
class MemorySurvey {
 public:
  /// The kernel's account of the processes that have ended.
  struct Totals {
    /// Of the largest.
    Bytes peak_resident;
    std::uint64_t faults = 0;
  };

  /// A process with more anonymous memory than `large` should have attached. `attached` is how many
  /// ever have, as fard last said.
  void look(const std::vector<ProcessFacts>& family, Bytes large, std::uint32_t attached);
  /// Catches a lone command that grew and ended between two looks. `obstacle` is what was known
  /// against it before it started.
  void conclude(const Totals& totals, Bytes large, std::uint32_t attached,
                const std::optional<std::string>& obstacle);

  Bytes peak_resident() const { return peak_; }
  /// The most that a process with no evictor had in shared mappings, and in files.
  Bytes peak_shared() const { return peak_shared_; }
  Bytes peak_file() const { return peak_file_; }
  /// The warning about the first such process, or nothing.
  const std::string& finding() const { return finding_; }

 private:
  /// It has the shim, and may be in an mmap that fills its memory before the shim can attach.
  struct Suspect {
    ProcessFacts process;
    Instant since;
    std::uint32_t attached_before = 0;
    std::string finding;
  };

  void examine(const ProcessFacts& process, Bytes large, std::uint32_t attached);
  /// For one that is no longer to be seen, large and unattached.
  void judge_suspect(std::uint32_t attached);

  Bytes peak_;
  Bytes peak_shared_;
  Bytes peak_file_;
  Bytes last_sum_;
  Bytes most_in_files_;
  std::size_t most_processes_ = 0;
  bool any_attached_ = false;
  /// The large ones, by pid and name, which exec changes.
  std::set<std::pair<pid_t, std::string>> attached_;
  std::optional<Suspect> suspect_;
  std::string finding_;
};

}  // namespace far::cli
