#include "memnode/runner.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/mailbox.h"
#include "base/mapping.h"
#include "base/text.h"
#include "memnode/refusal.h"

namespace far::memnode {
namespace {

using offload::Desk;
using offload::Ending;

pid_t spawn(const std::filesystem::path& program, const Fd& desk, const Fd& pages) {
  // Above the numbers that they get, so that neither takes the other's place.
  const auto raised = [](const Fd& file) {
    return require(Fd::of_call(::fcntl(file.get(), F_DUPFD_CLOEXEC, 5)), "copy a descriptor");
  };
  const std::array files{raised(desk), raised(pages)};
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, files[0].get(), 3);
  ::posix_spawn_file_actions_adddup2(&actions, files[1].get(), 4);
  std::string name = program.filename();
  const std::array<char*, 2> arguments{name.data(), nullptr};
  pid_t child = 0;
  const int failure =
      ::posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), &arguments[1]);
  ::posix_spawn_file_actions_destroy(&actions);
  require(Status{failure}, "run " + program.string());
  return child;
}

/// Returns its status, or nothing if it had to be killed.
std::optional<int> await(pid_t child, Duration limit, const std::function<bool()>& wanted) {
  constexpr auto kGlance = std::chrono::milliseconds(100);
  const Fd handle(::syscall(SYS_pidfd_open, child, 0));
  int status = 0;
  for (const Instant end = Clock::now() + limit; Clock::now() < end && wanted();) {
    sleep_on(std::array{handle.get()}, std::min(end, Clock::now() + kGlance));
    if (::waitpid(child, &status, WNOHANG) == child) return status;
  }
  ::kill(child, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
  return std::nullopt;
}

std::string explain(std::optional<int> status) {
  if (!status) return "it ran out of time";
  if (WIFSIGNALED(*status))
    return fmt::format("it got SIG{}", ::sigabbrev_np(WTERMSIG(*status)) ?: "RT");
  switch (static_cast<Ending>(WEXITSTATUS(*status))) {
    case Ending::no_sandbox:
      return "its sandbox could not be made";
    case Ending::no_mapping:
      return "its code or its pages could not be mapped";
    case Ending::too_much_output:
      return "it stored over " + format_size(offload::kMostOutput);
    default:
      return "it ended without a result";
  }
}

}  // namespace

std::string run_in_sandbox(const std::filesystem::path& program, const SandboxJob& job,
                           Duration limit, const std::function<bool()>& wanted) {
  const Fd file = require(Fd::of_call(::memfd_create("far-desk", MFD_CLOEXEC)), "make a memfd");
  require(Status::of_call(::ftruncate(file.get(), sizeof(Desk))), "grow a memfd");
  const Mapping mapping = Mapping::shared(file, Bytes{sizeof(Desk)});
  Desk& desk = *mapping.as<Desk>();
  std::memcpy(desk.image.data(), job.image.data(), job.image.size());
  desk.job = job.job;
  desk.parent = ::getpid();
  desk.range_count = job.ranges.size();
  desk.slice_count = job.slices.size();
  std::ranges::copy(job.ranges, desk.ranges.begin());
  std::ranges::copy(job.slices, desk.slices.begin());

  const std::optional<int> status = await(spawn(program, file, *job.pages), limit, wanted);
  if (status != 0 || desk.output_size == 0 || desk.output_size > desk.output.size())
    throw Refusal(Refusal::Cause::failed, explain(status));
  return {reinterpret_cast<const char*>(desk.output.data()), desk.output_size};
}

}  // namespace far::memnode
