#include <pwd.h>

#include <nlohmann/json.hpp>

#include "cli/control/commands.h"
#include "cli/control/daemon_search.h"
#include "cli/control/table.h"

namespace far::cli {
namespace {

// Protobuf's own JSON would give names in base64, and sizes as strings.
using Json = nlohmann::ordered_json;

Json with_counters(Json object, const v1::Counters& counters) {
  object["faults"] = counters.faults();
  object["remote_faults"] = counters.remote_faults();
  object["fetched_bytes"] = counters.fetched_bytes();
  object["prefetched_bytes"] = counters.prefetched_bytes();
  object["written_bytes"] = counters.written_bytes();
  object["evicted_bytes"] = counters.evicted_bytes();
  object["stall_seconds"] = counters.stall_seconds();
  object["runahead_pages"] = counters.runahead_pages();
  object["runahead_runs"] = counters.runahead_runs();
  object["runahead_seconds"] = counters.runahead_seconds();
  object["line_fetched_bytes"] = counters.line_fetched_bytes();
  object["merged_bytes"] = counters.merged_bytes();
  return object;
}

std::string state_of(const v1::JobStatus& job) {
  if (!job.recalled()) return "paging";
  return job.home() ? "home" : "recalling";
}

Json json_of(const v1::SectionStatus& section) {
  return with_counters({{"name", section.name()},
                        {"line_bytes", section.line_bytes()},
                        {"size_bytes", section.size_bytes()},
                        {"local_bytes", section.local_bytes()}},
                       section.counters());
}

Json json_of(const v1::JobStatus& job) {
  Json object = with_counters({{"id", job.id()},
                               {"name", job.name()},
                               {"command", job.command()},
                               {"user", job.user()},
                               {"processes", job.processes()},
                               {"state", state_of(job)},
                               {"local_budget_bytes", job.local_budget_bytes()},
                               {"automatic_budget", job.automatic_budget()},
                               {"max_stall_percent", job.max_stall_percent()},
                               {"peak_resident_bytes", job.peak_resident_bytes()},
                               {"local_bytes", job.local_bytes()},
                               {"peak_local_bytes", job.peak_local_bytes()},
                               {"remote_bytes", job.remote_bytes()},
                               {"reserved_bytes", job.reserved_bytes()},
                               {"lost_pages", job.lost_pages()}},
                              job.counters());
  object["warnings"] = std::vector<std::string>(job.warnings().begin(), job.warnings().end());
  for (const auto& section : job.sections()) object["sections"].push_back(json_of(section));
  return object;
}

Json json_of(const v1::MemoryNodeStatus& node) {
  return {{"address", node.address()},
          {"name", node.name()},
          {"zone", node.zone()},
          {"pool", node.pool()},
          {"tls", node.tls()},
          {"transport", node.transport()},
          {"state", cli::state_of(node)},
          {"problem", node.problem()},
          {"file_backed", node.file_backed()},
          {"capacity_bytes", node.capacity_bytes()},
          {"free_bytes", node.free_bytes()},
          {"leased_bytes", node.leased_bytes()},
          {"used_bytes", node.used_bytes()},
          {"read_bytes", node.read_bytes()},
          {"written_bytes", node.written_bytes()}};
}

void print_json(const v1::HostStatus& host) {
  Json object{{"version", 1},
              {"daemon_version", host.daemon_version()},
              {"degraded", host.degraded()},
              {"pages_short_of_replicas", host.pages_short_of_replicas()},
              {"unreachable_pages", host.unreachable_pages()},
              {"jobs", Json::array()},
              {"nodes", Json::array()}};
  for (const auto& job : host.jobs()) object["jobs"].push_back(json_of(job));
  for (const auto& node : host.nodes()) object["nodes"].push_back(json_of(node));
  fmt::print("{}\n", object.dump(2, ' ', true, Json::error_handler_t::replace));
}

std::string user_name(std::uint32_t uid) {
  const passwd* user = ::getpwuid(uid);
  return user == nullptr ? std::to_string(uid) : user->pw_name;
}

void print_jobs(const v1::HostStatus& host) {
  if (host.jobs().empty()) return fmt::print("no jobs\n");
  Table table({{"ID"},
               {"JOB"},
               {"USER"},
               {"PROCS", kRight},
               {"LOCAL", kRight},
               {"BUDGET", kRight},
               {"PEAK-RSS", kRight},
               {"REMOTE", kRight},
               {"LOST", kRight},
               {"STATE"},
               {"COMMAND"}});
  for (const v1::JobStatus& job : host.jobs()) {
    table.add({job.id(), job.name().empty() ? "-" : job.name(), user_name(job.user()),
               std::to_string(job.processes()), size_text(job.local_bytes()),
               size_text(job.local_budget_bytes()), size_text(job.peak_resident_bytes()),
               size_text(job.remote_bytes()), size_text(job.lost_pages() * kPageSize),
               state_of(job), job.command()});
  }
  table.print();
}

void print_nodes(const v1::HostStatus& host) {
  Table table({{"NODE"},
               {"STATE"},
               {"TRANSPORT"},
               {"USED", kRight},
               {"LEASED", kRight},
               {"FREE", kRight},
               {"CAPACITY", kRight},
               {"POOL"},
               {"ZONE"}});
  for (const v1::MemoryNodeStatus& node : host.nodes()) {
    table.add({node.address(), cli::state_of(node), node.transport(), size_text(node.used_bytes()),
               size_text(node.leased_bytes()), size_text(node.free_bytes()),
               size_text(node.capacity_bytes()), node.pool(), node.zone()});
  }
  table.print();
}

void print_problems(const v1::HostStatus& host) {
  std::vector<std::string> problems;
  if (host.degraded()) problems.push_back(degradation_of(host));
  for (const v1::MemoryNodeStatus& node : host.nodes()) {
    if (node.problem().empty()) continue;
    problems.push_back(fmt::format("node {}: {}", node.address(), node.problem()));
  }
  for (const v1::JobStatus& job : host.jobs()) {
    for (const std::string& warning : job.warnings()) {
      problems.push_back(fmt::format("job {}: {}", job.id(), warning));
    }
  }
  if (!problems.empty()) fmt::print("\n");
  for (const std::string& problem : problems) fmt::print("{}\n", shown(problem));
}

}  // namespace

int status(const ControlOptions& options) {
  const v1::HostStatus host = status_of_all(options);
  if (options.json) {
    print_json(host);
    return 0;
  }
  print_jobs(host);
  fmt::print("\n");
  print_nodes(host);
  print_problems(host);
  return 0;
}

}  // namespace far::cli
