#include "cli/static_programs.h"

#include <linux/kcmp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <sstream>

#include "base/error.h"
#include "base/log.h"
#include "cli/guest/borrowing.h"
#include "cli/guest/guest.h"
#include "cli/installation.h"
#include "cli/program_check.h"

namespace far::cli {
namespace {

/// Below this its libc may not have started.
constexpr Bytes kLeastLarge = mib(1);
constexpr int kTries = 20;
/// A child that goes straight to exec needs none.
constexpr Duration kChildGrace = std::chrono::milliseconds(50);

std::vector<std::string> variables_of(pid_t pid, std::string_view prefix) {
  std::istringstream all(read_proc(pid, "environ"));
  std::vector<std::string> variables;
  for (std::string variable; std::getline(all, variable, '\0');) {
    if (variable.starts_with(prefix)) variables.push_back(variable);
  }
  return variables;
}

/// A child of vfork has its parent's memory, and would take an evictor along into exec.
bool has_own_memory(const ProcessFacts& process) {
  return !is_mere_fork(process.pid) ||
         ::syscall(SYS_kcmp, process.pid, process.parent, KCMP_VM, 0, 0) > 0;
}

}  // namespace

std::map<std::string, std::string> static_malloc_variables() {
  // Its realloc would move mappings by raw calls and touch nothing new between them, and fard can
  // order raw calls only at a pause. That setting also stops the threshold from rising to 64 MiB.
  const char* const threshold = std::getenv("MALLOC_TRIM_THRESHOLD_");
  return {{"MALLOC_MMAP_MAX_", "0"},
          {"MALLOC_TRIM_THRESHOLD_", threshold ? threshold : std::to_string(mib(64).count)}};
}

StaticPrograms::StaticPrograms(Bytes min_heap) : large_(std::max(min_heap, kLeastLarge)) {}

void StaticPrograms::tend(const std::vector<ProcessFacts>& processes) {
  std::map<pid_t, Seen> earlier = std::exchange(seen_, {});
  for (const ProcessFacts& process : processes) {
    if (process.anonymous < large_ && !earlier.contains(process.pid)) continue;
    Seen& seen = seen_[process.pid] = std::move(earlier[process.pid]);
    if (process.anonymous < large_) continue;
    if (std::string vector = read_proc(process.pid, "auxv"); vector != seen.auxiliary_vector) {
      const bool is_static = does_without_libc(fmt::format("/proc/{}/exe", process.pid));
      seen = {std::move(vector), Clock::now(), is_static ? kTries : 0};
    }
    if (seen.tries_left > 0) help(process, seen);
  }
}

void StaticPrograms::help(const ProcessFacts& process, Seen& seen) {
  const pid_t pid = process.pid;
  if (process.is_stopped || is_in_partial_call(pid) || !has_own_memory(process)) return;
  if (is_mere_fork(pid) && Clock::now() < seen.since + kChildGrace) return;
  const auto is_still_wanted = [&] {
    if (ProcessFacts::of(pid).seccomp_filters > ProcessFacts::of(::getpid()).seccomp_filters)
      throw Error("it has a seccomp filter");
    return read_proc(pid, "auxv") == seen.auxiliary_vector;
  };
  const int tries_left = std::exchange(seen.tries_left, 0);
  // One without the job's key has left the job. A far run within it may have been quicker.
  if (variables_of(pid, "FAR_JOB_KEY=").empty() || runs_evictor(pid)) return;
  const Guest guest{shim_path(), process.name, variables_of(pid, "FAR_"), is_still_wanted};
  try {
    if (variables_of(pid, "MALLOC_MMAP_MAX_=") != std::vector<std::string>{"MALLOC_MMAP_MAX_=0"})
      throw Error("its environment has lost MALLOC_MMAP_MAX_=0");
    if (!add_guest(pid, guest)) seen.tries_left = tries_left - 1;
  } catch (const std::exception& error) {
    if (read_proc(pid, "auxv") != seen.auxiliary_vector) return;
    log::warning("{} is linked statically, and runs in local memory: {}", process.name,
                 error.what());
  }
}

}  // namespace far::cli
