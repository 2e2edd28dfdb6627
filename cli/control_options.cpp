#include "cli/control_options.h"

#include "base/host_port.h"
#include "base/text.h"

namespace far::cli {

void CertsOptions::declare(Flags& flags) {
  flags.text({.name = "DIR",
              .value = "(folder)",
              .help = "Where the cluster's authority is kept; a new one is made if none is",
              .required = true},
             folder);
  flags.list({"--node", "NAME", "A machine that runs far-memnode; may be repeated"}, nodes,
             parse_label);
  flags.list({"--host", "NAME", "A machine that runs fard; may be repeated"}, hosts, parse_label);
  flags.integer({"--days", "", "How long each certificate lasts"}, days, 1, 3650);
  flags.boolean({"--renew", "", "Replace certificates that exist, keeping their keys"}, renew);
}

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

  Flags& completion = command("core", "Write the far pages into a core file that lacks them");
  completion.text({"ID", "(id or pid:N)",
                   "As printed at the crash, or a stopped process; with none, list the ids"},
                  core);
  completion.text({"FILE", "(core file)", "By default, where core_pattern put it"}, core_file);
  completion.integer({"--owner", "UID", "Refuse a file that belongs to any other user"}, core_owner,
                     1, std::numeric_limits<int>::max());

  Flags& drain = command("drain", "Move this host's pages off a memory node");
  drain.text(
      {.name = "NODE", .value = "(HOST:PORT)", .help = "As far status shows it", .required = true},
      node);
  drain.boolean({"--undo", "", "Let the node take pages again"}, undo);

  certs.declare(far.subcommand("certs", "Make the certificates of a cluster, or add to them"));

  Flags& doctor = command("doctor", "Check that this machine can use far memory");
  doctor.text({"--tls", "DIR", "Check the nodes with this host's certificate", "FAR_TLS"}, tls);
  doctor.list(
      {"--memnode", "HOST:PORT", "Check a private fard with this node; may be repeated",
       "FAR_MEMNODE"},
      [this](const std::string& text) { memnodes.push_back(HostPort::parse(text).text()); });
  doctor.list({"--pool", "NAME", "A pool that such a fard uses; may be repeated", "FAR_POOL"},
              pools, parse_label);
  declare_replicas(doctor, replicas, EnvironmentUse::read);
}

}  // namespace far::cli
