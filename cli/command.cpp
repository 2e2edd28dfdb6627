#include "cli/command.h"

#include <sys/resource.h>

#include <cstdlib>
#include <thread>
#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/service.h"

namespace far::cli {
namespace {

using process::SignalTrap;

constexpr Duration kKillPeriod = std::chrono::milliseconds(10);
/// A process with more privilege than this one cannot be killed at all.
constexpr Duration kKillLimit = std::chrono::seconds(5);

template <typename Message>
void tell(const UnixSocket& link, const Message& message) {
  // The other side may be gone, which the next receive reports.
  std::ignore = link.send(std::as_bytes(std::span(&message, 1)));
}

template <typename Message>
std::optional<Message> hear(const UnixSocket& link) {
  Message message;
  const auto buffer = std::as_writable_bytes(std::span(&message, 1));
  auto received = link.receive(buffer);
  // A peer that closed with our words unread gives this once, ahead of its own last words.
  if (received.status().code == ECONNRESET) received = link.receive(buffer);
  if (!received.ok() || received->size != sizeof message) return std::nullopt;
  return message;
}

int become_command(const Command::Launch& launch, const SignalTrap& signals) {
  if (launch.user) launch.user->become();
  // A change of user would undo this.
  process::die_with_parent(SIGKILL);
  for (const auto& [name, value] : launch.variables) ::setenv(name.c_str(), value.c_str(), 1);
  signals.undo();
  const Status failure = process::execute(launch.words);
  log::error("cannot run {}: {}", launch.words.front(), describe(failure));
  return failure.code == ENOENT ? kNotFoundStatus : kCannotExecuteStatus;
}

int await_command(pid_t command, const UnixSocket& link, const SignalTrap& signals) {
  int listening = link.fd().get();
  for (;;) {
    if (process::wait_readable({signals.descriptor(), listening}) == signals.descriptor()) {
      if (const auto status = signals.collect(command)) return *status;
    } else if (const auto signal = hear<SignalTrap::Caught>(link)) {
      // What the command sends to its own process group has reached it already.
      if (signal->sender != command) ::kill(command, signal->number);
    } else {
      ::kill(command, SIGKILL);
      listening = -1;
    }
  }
}

int become_reaper(const Command::Launch& launch, const UnixSocket& link,
                  const SignalTrap& signals) {
  process::adopt_orphans();
  // The command stays in the terminal's process group, which the reaper then leaves.
  const pid_t command = process::fork_child([&] { return become_command(launch, signals); });
  process::detach({link.fd().get(), signals.descriptor(), launch.job_connection, launch.lifeline});

  const int status = await_command(command, link, signals);
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  tell(link, Command::Outcome{status,
                              process::has_children(),
                              {kib(usage.ru_maxrss), static_cast<std::uint64_t>(usage.ru_minflt)}});
  while (process::has_children()) {
    process::wait_readable({signals.descriptor()});
    signals.collect(command);
  }
  return 0;
}

/// A blocked signal is caught even so.
bool is_ignored(int signal) {
  struct sigaction handling {};
  return ::sigaction(signal, nullptr, &handling) == 0 && handling.sa_handler == SIG_IGN;
}

/// The terminal sends these to the whole process group, so the command has its own already.
bool came_from_terminal(SignalTrap::Caught signal) {
  return signal.sender == 0 && (signal.number == SIGINT || signal.number == SIGQUIT ||
                                signal.number == SIGTSTP || signal.number == SIGWINCH);
}

}  // namespace

Command::Command(const Launch& launch) {
  auto link = process::SocketPair::open();
  reaper_ = process::fork_child([&] { return become_reaper(launch, link.child, signals_); });
  link_ = std::move(link.parent);
  process::release_input_and_output();
}

std::optional<Command::Outcome> Command::wait(int first, int second, Duration timeout) {
  const int link = link_.fd().get();
  const int ready = process::wait_readable({link, signals_.descriptor(), first, second}, timeout);
  pass_on_signals();
  if (ready != link) return std::nullopt;
  const auto outcome = hear<Outcome>(link_);
  if (!outcome) throw Error("the process that watches the job was killed, and the command with it");
  if (!outcome->job_goes_on) process::wait_for(std::exchange(reaper_, 0));
  pass_on_signals();
  mask_signals(SIG_UNBLOCK, {SIGINT, SIGQUIT, SIGTERM});
  return outcome;
}

void Command::end_job(Duration grace) const {
  if (reaper_ == 0) return;
  const Instant kill_at = Clock::now() + grace;
  for (const pid_t pid : descendants_of(reaper_)) ::kill(pid, SIGTERM);
  // Again and again, since a process may fork between being listed and being killed.
  for (; Clock::now() < kill_at + kKillLimit; std::this_thread::sleep_for(kKillPeriod)) {
    const std::vector<pid_t> left = descendants_of(reaper_);
    if (left.empty()) return;
    if (Clock::now() < kill_at) continue;
    for (const pid_t pid : left) ::kill(pid, SIGKILL);
  }
}

void Command::pass_on_signals() {
  while (const auto signal = signals_.take()) {
    if (signal->number == SIGINT && !is_ignored(SIGINT)) interrupted_at_ = Clock::now();
    const bool is_own = signal->number == SIGCHLD || signal->sender == ::getpid();
    if (!is_own && !came_from_terminal(*signal)) tell(link_, *signal);
    if (signal->number == SIGTSTP) SignalTrap::suffer(SIGTSTP);
  }
}

}  // namespace far::cli
