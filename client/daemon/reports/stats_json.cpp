#include "client/daemon/reports/stats_json.h"

#include <nlohmann/json.hpp>

namespace far {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kEncryptions{"auto", "always", "never"};

void add_counters(Json& object, const SectionCounters& counters) {
  object["faults"] = counters.faults;
  object["remote_faults"] = counters.remote_faults;
  object["fetched_bytes"] = counters.fetched_bytes().count;
  object["written_bytes"] = counters.written_bytes().count;
  object["evicted_bytes"] = to_bytes(counters.evicted).count;
  object["prefetched_bytes"] = to_bytes(counters.prefetched).count;
  object["stall_seconds"] = std::chrono::duration<double>(counters.stall).count();
  object["runahead_pages"] = counters.runahead_pages.count;
  object["runahead_runs"] = counters.runahead_runs;
  object["runahead_seconds"] = std::chrono::duration<double>(counters.runahead_time).count();
  object["line_fetched_bytes"] = counters.line_fetched.count;
  object["line_prefetched_bytes"] = counters.line_prefetched.count;
  object["line_batches"] = counters.line_batches;
  object["merged_bytes"] = to_bytes(counters.merged).count;
  object["offloaded_bytes"] = to_bytes(counters.offloaded).count;
  object["offload_failures"] = counters.offload_failures;
}

}  // namespace

std::string stats_json(const JobSnapshot& job, const NodeStore& store) {
  Json sections = Json::array();
  for (const SectionSnapshot& section : job.sections) {
    Json& object =
        sections.emplace_back(Json{{"name", section.name}, {"line_bytes", section.line.count}});
    object["line_ways"] = section.line_ways;
    add_counters(object, section.counters);
    object["matched_nothing"] = section.unmatched;
  }

  Json stats{{"version", 1},
             {"transport", store.transport()},
             {"encrypted", store.encrypts()},
             {"encryption", kEncryptions.at(static_cast<std::size_t>(store.encryption()))},
             {"local_budget_bytes", to_bytes(job.budget).count},
             {"peak_resident_bytes", job.peak_resident.count},
             {"local_bytes", to_bytes(job.local).count},
             {"peak_local_bytes", to_bytes(job.peak).count},
             {"remote_bytes", to_bytes(job.remote).count}};
  add_counters(stats, job.counters);
  stats["lost_pages"] = job.lost.count;
  stats["processes"] = job.processes_ever;
  stats["phase_changes"] = job.phase_changes;
  const StaysLocal& stays = job.stays_local_peak;
  stats["stays_local_bytes"] = Json{{"shared", stays.shared.count},
                                    {"file", stays.file.count},
                                    {"locked", stays.locked.count},
                                    {"pinned", stays.pinned.count},
                                    {"read_only", stays.read_only.count}};
  stats["warnings"] = job.warnings;
  stats["sections"] = std::move(sections);
  return stats.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace far
