#pragma once

#include <map>
#include <string>

#include "base/clock.h"
#include "cli/process_tree.h"

namespace far::cli {

/// The environment that makes a static glibc's malloc safe to give far memory.
std::map<std::string, std::string> static_malloc_variables();

/// Gives a guest to each of a job's processes that has grown large, and cannot load the shim.
class StaticPrograms {
 public:
  explicit StaticPrograms(Bytes min_heap);

  /// Takes all of the job's processes. It warns of one that cannot be helped.
  void tend(const std::vector<ProcessFacts>& processes);

 private:
  struct Seen {
    /// It changes at exec.
    std::string auxiliary_vector;
    Instant since;
    int tries_left = 0;
  };

  static void help(const ProcessFacts& process, Seen& seen);

  Bytes large_;
  std::map<pid_t, Seen> seen_;
};

}  // namespace far::cli
