#include "client/daemon/stats_json.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace far {
namespace {

using Json = nlohmann::ordered_json;

void add_counters(Json& object, const SectionCounters& counters) {
  object["faults"] = counters.faults;
  object["remote_faults"] = counters.remote_faults;
  object["fetched_bytes"] = to_bytes(counters.fetched).count;
  object["written_bytes"] = to_bytes(counters.written).count;
  object["evicted_bytes"] = to_bytes(counters.evicted).count;
  object["prefetched_bytes"] = to_bytes(counters.prefetched).count;
  object["stall_seconds"] = std::chrono::duration<double>(counters.stall).count();
}

struct Cause {
  const char* key;
  const char* words;
  Bytes StaysLocal::*size;
};

constexpr std::array kCauses{Cause{"shared", "in shared mappings", &StaysLocal::shared},
                             Cause{"file", "in file mappings", &StaysLocal::file},
                             Cause{"locked", "locked", &StaysLocal::locked},
                             Cause{"pinned", "pinned", &StaysLocal::pinned},
                             Cause{"read_only", "read-only or executable", &StaysLocal::read_only}};

Json warnings_of(const Job& job) {
  Json warnings = Json::array();
  const StaysLocal& worst = job.worst_stays_local;
  if (worst.total() > job.worst_process_size / 4) {
    std::string causes;
    for (const Cause& cause : kCauses) {
      if (worst.*cause.size < worst.total() / 10) continue;
      causes += fmt::format("{}{} is {}", causes.empty() ? "" : ", ",
                            format_size(worst.*cause.size), cause.words);
    }
    warnings.push_back(fmt::format("over a quarter of a process of {} has to stay local: {}",
                                   format_size(job.worst_process_size), causes));
  }
  if (job.lost > Pages{}) {
    warnings.push_back(fmt::format("{} of memory could not be fetched, and raised SIGBUS",
                                   format_size(to_bytes(job.lost))));
  }
  return warnings;
}

}  // namespace

std::string stats_json(const Job& job, const Roster& roster, std::string_view transport) {
  SectionCounters total;
  Json sections = Json::array();
  for (const Section& section : job.sections) {
    total += section.counters;
    Json& object = sections.emplace_back(
        Json{{"name", section.config.name}, {"line_bytes", to_bytes(section.config.line).count}});
    add_counters(object, section.counters);
  }
  Pages remote;
  for (const auto& process : roster.processes()) {
    if (process && &process->job == &job) remote += process->remote;
  }

  Json stats{{"version", 1},
             {"transport", transport},
             {"local_budget_bytes", to_bytes(job.budget).count},
             {"local_bytes", to_bytes(job.used()).count},
             {"peak_local_bytes", to_bytes(job.peak).count},
             {"remote_bytes", to_bytes(remote).count}};
  add_counters(stats, total);
  stats["lost_pages"] = job.lost.count;
  stats["processes"] = job.processes_ever;
  for (const Cause& cause : kCauses) {
    stats["stays_local_bytes"][cause.key] = (job.stays_local_peak.*cause.size).count;
  }
  stats["warnings"] = warnings_of(job);
  stats["sections"] = std::move(sections);
  return stats.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace far
