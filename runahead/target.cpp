#include "runahead/target.h"

#include <elf.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "base/error.h"
#include "base/fault_samples.h"
#include "base/words.h"

namespace far::runahead {
namespace {

namespace fs = std::filesystem;

/// A way to what the descriptor names, even if its own path has come to name something else.
fs::path path_of(const Fd& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

/// The last word of the line that starts with `label`.
std::string field_of(const fs::path& path, std::string_view label) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(label)) return line.substr(line.find_last_of('\t') + 1);
  }
  return {};
}

Fd open_event_of(pid_t thread) {
  Result<Fd> event = FaultSamples::open_event(thread);
  if (event.ok()) return std::move(*event);
  if (event.status().code == ESRCH) throw Ended();
  throw Error("cannot open a perf event: {}; {}", describe(event.status()),
              event.status().is_denial()
                  ? "fard needs CAP_PERFMON, or CAP_SYS_ADMIN if kernel.perf_event_paranoid is "
                    "above 2, and leave to call perf_event_open"
                  : "the kernel needs CONFIG_PERF_EVENTS");
}

fs::path find_thread(const fs::path& threads, std::uint64_t number) {
  const std::string wanted = std::to_string(number);
  const auto is_it = [&](const fs::path& path) {
    return field_of(path / "status", "NSpid:") == wanted;
  };
  if (is_it(threads / wanted)) return threads / wanted;
  for (const fs::directory_entry& entry : fs::directory_iterator(threads)) {
    if (is_it(entry)) return entry;
  }
  throw Ended();
}

}  // namespace

void check_sampling() { const FaultSamples samples(open_event_of(0)); }

Target::Target(const Fd& pidfd, std::uint64_t thread, std::uint64_t channel) : channel_(channel) {
  const std::string pid = field_of(fmt::format("/proc/self/fdinfo/{}", pidfd.get()), "Pid:");
  if (pid == "0") {
    throw Error("fard cannot see the program's pid namespace; in Kubernetes it needs hostPID");
  }
  const fs::path folder = find_thread("/proc/" + pid + "/task", thread);
  thread_ = std::stoi(folder.filename());
  folder_ = Fd(::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder_.valid()) throw Ended();
}

Fd Target::open(const std::string& name) const {
  Result<Fd> file = Fd::of_call(::openat(folder_.get(), name.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.ok()) return std::move(*file);
  if (!file.status().is_denial()) throw Ended();
  throw Error(
      "cannot open a program's {} in /proc: {}; fard needs CAP_DAC_READ_SEARCH and "
      "CAP_SYS_PTRACE, and kernel.yama.ptrace_scope below 3",
      name, describe(file.status()));
}

bool Target::maps_channel() const {
  constexpr int kFieldsBeforeInode = 4;
  std::ifstream maps(path_of(folder_) / "maps");
  for (std::string line; std::getline(maps, line);) {
    std::string_view rest = line;
    for (int field = 0; field < kFieldsBeforeInode; ++field) take_word(rest);
    if (leading_number(take_word(rest)) == channel_ && take_word(rest) == "/memfd:far-channel" &&
        rest == " (deleted)")
      return true;
  }
  return false;
}

bool Target::has_gained_privilege() const {
  const Fd vector = open("auxv");
  for (Elf64_auxv_t entry{}; ::read(vector.get(), &entry, sizeof entry) == sizeof entry;) {
    if (entry.a_type == AT_SECURE) return entry.a_un.a_val != 0;
  }
  throw Ended();
}

void Target::check_identity() const {
  if (!maps_channel()) throw Ended();
  // Its caller may have had it map the channel.
  if (has_gained_privilege())
    throw Error("a setuid or setgid program, or one with file capabilities, gets none");
}

ProcessPages Target::open_pages(const Fd& presence) const {
  ProcessPages pages(open("mem"), open("pagemap"), presence);
  check_identity();
  return pages;
}

Target::Event Target::open_event() const {
  Event event{open_event_of(thread_)};
  std::size_t size = 0;
  ::syscall(SYS_get_robust_list, thread_, &event.robust_list, &size);
  check_identity();
  return event;
}

}  // namespace far::runahead
