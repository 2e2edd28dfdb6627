#include "cli/control_options.h"

#include "base/host_port.h"
#include "proto/shim_messages.h"

namespace far::cli {

void ControlOptions::declare(Flags& far) {
  constexpr int kHourMs = 3'600'000;
  const auto command = [&](const char* name, const char* description) -> Flags& {
    Flags& flags = far.subcommand(name, description);
    flags.text({"--socket", "PATH",
                fmt::format("The host's fard (default {})", shim::kDefaultSocket), "FAR_SOCKET"},
               socket);
    return flags;
  };
  const Flag job_argument{
      .name = "JOB", .value = "(name or id)", .help = "As far status shows it", .required = true};

  command("status", "Show jobs and memory nodes").boolean({"--json", "", "Write JSON"}, json);

  Flags& top = command("top", "Watch jobs and their sections; q quits");
  top.integer({"--interval-ms", "", "The time between updates"}, interval_ms, 50, kHourMs);
  top.integer({"--count", "", "Stop after so many updates"}, count, 1, INT32_MAX);

  Flags& set = command("set", "Change a running job's budget");
  set.text(job_argument, job);
  set.size({.name = "--local",
            .help = "The most heap to keep in this machine's memory",
            .required = true},
           local);

  command("recall", "Bring a job's pages home, and keep them there until far set")
      .text(job_argument, job);

  command("drain", "Move this host's pages off a memory node")
      .text({.name = "NODE",
             .value = "(HOST:PORT)",
             .help = "As far status shows it",
             .required = true},
            node);

  command("doctor", "Check that this machine can use far memory")
      .list({"--memnode", "HOST:PORT", "Check a private fard with this node; may be repeated",
             "FAR_MEMNODE"},
            [this](const std::string& text) { memnodes.push_back(HostPort::parse(text).text()); });
}

std::string ControlOptions::socket_or_default() const {
  return socket.empty() ? shim::kDefaultSocket : socket;
}

}  // namespace far::cli
