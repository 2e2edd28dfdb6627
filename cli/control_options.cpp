#include "cli/control_options.h"

#include "base/error.h"
#include "base/host_port.h"
#include "base/text.h"

namespace far::cli {
namespace {

std::variant<AutomaticBudget, Bytes, Percentage> read_budget(const std::string& text) {
  if (lower_case(text) == "auto") return AutomaticBudget{};
  if (const std::optional<Bytes> size = parse_size(text)) return *size;
  const std::optional<Percentage> share = parse_percentage(text, percent(100));
  if (share && text.find('%') != std::string::npos) return *share;
  throw Error("\"{}\" is not a size like 512M or 1.5G, a share up to 100%, or auto", text);
}

}  // namespace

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

Flags& ControlOptions::add_command(Flags& parent, const char* name, const char* description) {
  Flags& flags = parent.subcommand(name, description);
  flags.text({"--socket", "PATH", fmt::format("The host's fard (default {})", shim::kDefaultSocket),
              "FAR_SOCKET"},
             socket);
  return flags;
}

void ControlOptions::declare_share(Flags& parent) {
  share.flags = &parent;
  const auto command = [&](const char* name, const char* description) -> Flags& {
    Flags& flags = add_command(parent, name, description);
    flags.text({.name = "NAME", .value = "(region)", .help = "Up to 255 bytes", .required = true},
               share.name);
    return flags;
  };
  const auto file = [](const char* help) {
    return Flag{.name = "FILE", .value = "(path)", .help = help, .required = true};
  };
  const auto as_typed = [](const std::string& text) { return text; };

  Flags& put = command("put", "Make a region from a file, and seal it");
  put.text(file("What the region holds"), share.file);
  put.list({"--host", "NAME", "Only this host and those named may read it; may be repeated"},
           share.hosts, as_typed);
  put.list({"--user", "NAME", "Another user who may read it, or all; may be repeated"}, share.users,
           as_typed);
  put.boolean({"--pods", "", "Those users may read it from pods and containers too"}, share.pods);
  command("get", "Copy a region into a file")
      .text(file("Replaced whole, or - for output"), share.file);
  add_command(parent, "list", "Show the regions that you may read")
      .boolean({"--json", "", "Write JSON"}, json);
  command("remove", "Remove a region; programs that have it open keep it");
}

void ControlOptions::declare(Flags& far) {
  constexpr int kHourMs = 3'600'000;
  const auto command = [&](const char* name, const char* description) -> Flags& {
    return add_command(far, name, description);
  };
  const Flag job_argument{
      .name = "JOB", .value = "(name or id)", .help = "As far status shows it", .required = true};

  command("status", "Show jobs and memory nodes").boolean({"--json", "", "Write JSON"}, json);

  Flags& top = command("top", "Watch jobs and their sections; q quits");
  top.integer({"--interval-ms", "", "The time between updates"}, interval_ms, 50, kHourMs);
  top.integer({"--count", "", "Stop after so many updates"}, count, 1, INT32_MAX);

  Flags& set = command("set", "Change a running job's budget");
  set.text(job_argument, job);
  set.custom({"--local", "BUDGET", "A size, a share of the job's heap such as 50%, or auto"}, local,
             read_budget);
  set.percentage({"--max-stall", "", "With an automatic budget, stall for no more of its time"},
                 max_stall, shim::kMostStall);
  set.finally([this] {
    if (!local && max_stall == Percentage{}) throw Error("--local or --max-stall is required");
    if (local && !std::holds_alternative<AutomaticBudget>(*local) && max_stall != Percentage{}) {
      throw Error("--max-stall finds the budget, so --local can only be auto");
    }
  });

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

  declare_share(far.subcommand("share", "Keep one copy of a file in the pool, for every host"));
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
