#include "cli/process_tree.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/seccomp.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "base/fd.h"

namespace far::cli {
namespace {

namespace fs = std::filesystem;

/// Each as "task/TID/".
std::vector<std::string> threads_of(pid_t pid) {
  std::vector<std::string> threads;
  std::error_code ignored;
  for (fs::directory_iterator at(fmt::format("/proc/{}/task", pid), ignored); at != fs::end(at);
       at.increment(ignored)) {
    threads.push_back("task/" + at->path().filename().string() + "/");
  }
  return threads;
}

std::uint64_t number_in(const std::string& status, const std::string& key) {
  const std::size_t at = status.find('\n' + key);
  return at == std::string::npos ? 0 : std::strtoull(&status[at + 1 + key.size()], nullptr, 10);
}

Bytes size_in(const std::string& status, const std::string& key) {
  return kib(number_in(status, key));
}

std::string read_whole(const std::string& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, kPageSize> part{};
  for (ssize_t size = 0; (size = ::read(file.get(), part.data(), part.size())) > 0;) {
    text.append(part.data(), size);
  }
  return text;
}

}  // namespace

std::string read_proc(pid_t pid, const std::string& name) {
  return read_whole(fmt::format("/proc/{}/{}", pid, name));
}

Bytes anonymous_memory() { return size_in(read_whole("/proc/meminfo"), "AnonPages:"); }

ProcessFacts ProcessFacts::of(pid_t pid) {
  const std::string status = read_proc(pid, "status");
  const std::string first_line = status.substr(0, status.find('\n'));
  return {.pid = pid,
          .name = first_line.substr(first_line.find('\t') + 1),
          .resident = size_in(status, "VmRSS:"),
          .peak_resident = size_in(status, "VmHWM:"),
          .anonymous = size_in(status, "RssAnon:"),
          .shared = size_in(status, "RssShmem:"),
          .file = size_in(status, "RssFile:"),
          .parent = static_cast<pid_t>(number_in(status, "PPid:")),
          .seccomp_filters = number_in(status, "Seccomp:") == SECCOMP_MODE_STRICT
                                 ? UINT64_MAX
                                 : number_in(status, "Seccomp_filters:"),
          .is_stopped = status.find("\nState:\tT") != std::string::npos};
}

std::vector<pid_t> descendants_of(pid_t root) {
  std::vector<pid_t> family{root};
  for (std::size_t next = 0; next < family.size(); ++next) {
    const pid_t parent = family[next];
    for (const std::string& thread : threads_of(parent)) {
      std::istringstream children(read_proc(parent, thread + "children"));
      for (pid_t child = 0; children >> child;) family.push_back(child);
    }
  }
  family.erase(family.begin());
  return family;
}

bool runs_evictor(pid_t pid) {
  return std::ranges::any_of(threads_of(pid), [&](const std::string& thread) {
    return read_proc(pid, thread + "comm") == "far-evictor\n";
  });
}

bool is_mere_fork(pid_t pid) {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  const std::string stat = read_proc(pid, "stat");
  // The name before this point may contain anything.
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < kFieldsBeforeFlags; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

}  // namespace far::cli
