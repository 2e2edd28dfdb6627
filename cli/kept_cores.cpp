#include "cli/kept_cores.h"

#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "cli/installation.h"
#include "cli/process.h"

namespace far::cli {
namespace {

constexpr Duration kLookPeriod = std::chrono::seconds(1);

void allow_every_signal() {
  const sigset_t none{};
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

void run_far_core(std::uint32_t id, const std::string& socket, uid_t owner) {
  process::wait_for(process::fork_child([&] {
    allow_every_signal();
    // Standard output is the command's.
    ::dup2(STDERR_FILENO, STDOUT_FILENO);
    const std::string program = daemon_path("far-control");
    std::vector<std::string> words{program, "core", fmt::format("{:08x}", id), "--socket", socket};
    if (owner != 0) words.push_back(fmt::format("--owner={}", owner));
    require(process::execute(words), "run " + program);
    return 1;
  }));
}

}  // namespace

bool CoreCompleter::complete() {
  try {
    const std::vector<std::uint32_t> kept = job_.ask_cores();
    for (const std::uint32_t id : kept) {
      if (tried_.insert(id).second) run_far_core(id, socket_, owner_);
    }
    return !kept.empty() && !job_.ask_cores().empty();
  } catch (const Error& error) {
    log::debug("cannot ask for kept cores: {}", error.what());
    return false;
  }
}

void CoreCompleter::stay_behind(const Fd& lifeline, const Fd& running) {
  process::fork_child([&] {
    process::detach({lifeline.get(), running.get(), job_.fd().get()});
    allow_every_signal();
    while (process::wait_readable({running.get()}, kLookPeriod) < 0) complete();
    while (complete()) std::this_thread::sleep_for(kLookPeriod);
    return 0;
  });
}

}  // namespace far::cli
