#include "client/daemon/reports/health_monitor.h"

#include "base/log.h"
#include "base/text.h"

namespace far {
namespace {

using namespace std::chrono_literals;
using shim::Concern;

/// Each process reports at its own moment, a fork counts twice until it is surveyed, and a budget
/// that is cut takes time to meet.
constexpr Duration kLongestExcess = 2s;
constexpr Duration kWaitingWindow = 5s;
constexpr Duration kBlockedAfter = 1s;

/// What a healthy job keeps beside its budget: stacks, the shim's buffers, and the allocator's
/// records, which grow with the whole heap.
Bytes allowance(Bytes budget, std::size_t processes, Bytes remote) {
  return mib(8) + mib(16) * processes + budget / 8 + remote / 32;
}

std::string why_over_budget(const Job& job, Unreclaimable memory) {
  if (!job.record.concerns[Concern::no_room].empty()) return "no node had room for its pages";
  const StaysLocal& stays = footprint_of(job).peak;
  const Bytes heap = to_bytes(job.peak());
  const Bytes stuck = std::min(stays.locked + stays.pinned + stays.read_only, memory.anonymous);
  using Cause = std::pair<Bytes, std::string_view>;
  const std::array causes{
      Cause{memory.shared, "is in shared mappings, which cannot leave"},
      Cause{stuck, "is locked, pinned or read-only, and cannot leave"},
      Cause{heap.beyond(to_bytes(job.budget()) + stuck),
            "of heap did not leave: a process was stopped, attached late, or came from a raw fork"},
      Cause{memory.anonymous.beyond(heap), "is outside the heap, as in stacks, and cannot leave"}};
  const Cause& chief = *std::ranges::max_element(causes, {}, &Cause::first);
  return fmt::format("{} {}", format_size(chief.first), chief.second);
}

std::string describe_problems(const std::vector<NodeStatus>& nodes) {
  std::string text;
  for (const NodeStatus& node : nodes) {
    if (node.health == NodeHealth::up || node.health == NodeHealth::connecting) continue;
    text += fmt::format(
        "{}node {} is {}", text.empty() ? "" : "; ",
        node.address.empty() ? node.name : node.address,
        node.health == NodeHealth::down ? "unreachable: " + node.problem : "late with an answer");
  }
  return text;
}

void describe_nodes(const NodeStore& store, shim::Health& health) {
  using Nodes = shim::Health::Nodes;
  const std::vector<NodeStatus> nodes = store.status().nodes;
  const std::optional<std::string> why_none = store.why_no_node();
  health.node_problems.assign(why_none.value_or(describe_problems(nodes)));
  if (!why_none) {
    health.nodes = Nodes::some_up;
  } else if (!nodes.empty() &&
             std::ranges::count(nodes, NodeHealth::connecting, &NodeStatus::health) == 0) {
    health.nodes = Nodes::none_up;
  }
}

}  // namespace

void HealthMonitor::Usage::add(const Process& process) {
  remote += to_bytes(process.pages.remote());
  if (process.channel() == nullptr) return;
  const shim::Footprint& footprint = process.channel()->footprint;
  const Bytes own = reported_size(footprint.anonymous_bytes);
  anonymous += own;
  other = std::max(other, reported_size(footprint.resident_bytes).beyond(own));
  // It is beyond the budget on purpose, to dump core.
  if (process.fence.is_coming_home()) return;
  unreclaimable.anonymous += own;
  unreclaimable.shared = std::max(unreclaimable.shared, reported_size(footprint.shared_bytes));
}

void HealthMonitor::review(Instant now) {
  std::erase_if(histories_, [&](const auto& entry) {
    const Job* job = pager_.jobs().find(entry.first.first);
    return job == nullptr || job->record.id != entry.first.second;
  });
  std::map<const Job*, Usage> usages;
  for (Process* process : pager_.processes().all()) {
    sample_footprint(*process);
    usages[&process->job].add(*process);
  }
  const std::set<const Job*> waiting = pager_.waiting_jobs();
  for (Job* job : pager_.jobs().all()) {
    const Usage& usage = usages[job];
    // A sum of reports from different moments counts once it has been seen twice.
    const Bytes before = std::exchange(history_of(*job).last_resident, usage.resident());
    job->note_resident(std::min(before, usage.resident()));
    if (job->symptoms.lacked_room && job->record.concerns[Concern::no_room].empty()) {
      raise(*job, Concern::no_room,
            "pages stayed local, beyond the budget, because " + why_no_room(*job));
    }
    check_budget(*job, usage, now);
    check_waiting(*job, usage, waiting.contains(job), now);
  }
}

void HealthMonitor::check_budget(Job& job, const Usage& usage, Instant now) {
  const Bytes budget = to_bytes(job.budget());
  const auto complain = [&](Unreclaimable memory) {
    raise(
        job, Concern::over_budget,
        fmt::format("the job went over its budget of {}, with {} resident: {}", format_size(budget),
                    format_size(memory.total()), why_over_budget(job, memory)));
  };
  const Unreclaimable largest = take_largest_process(job);
  if (job.record.recalled || !job.record.concerns[Concern::over_budget].empty()) return;

  // An automatic budget is only for the heap, and has made room for the rest.
  Unreclaimable all = job.record.follows ? Unreclaimable{} : usage.unreclaimable;
  all.anonymous = std::max(all.anonymous, to_bytes(job.resident()));
  const Bytes remote =
      std::max(usage.remote, footprint_of(job).worst_process_size.beyond(largest.total()));
  // What could have left may be on its way out. For the rest, one sighting is proof.
  const Bytes locked = footprint_of(job).peak.locked + footprint_of(job).peak.pinned;
  const Bytes may_leave = job.symptoms.lacked_room ? Bytes{} : to_bytes(job.peak()).beyond(locked);
  const Bytes heap = std::max(budget, may_leave);
  if (!job.record.follows && largest.total() > heap + allowance(heap, 1, remote)) {
    return complain(largest);
  }

  History& history = history_of(job);
  const Bytes excess = all.total().beyond(budget + allowance(budget, job.processes(), remote));
  if (excess == Bytes{}) return history.over_since.reset();
  if (!history.over_since || excess + mib(1) < history.excess) history.over_since = now;
  history.excess = excess;
  if (now - *history.over_since >= kLongestExcess) complain(all);
}

void HealthMonitor::check_waiting(Job& job, const Usage& usage, bool is_waiting, Instant now) {
  History& history = history_of(job);
  std::optional<Instant>& since = history.unanswered_since;
  const bool stood_still = is_waiting && since && job.symptoms.last_answer < *since;
  if (!stood_still) since = is_waiting ? std::optional(now) : std::nullopt;

  std::deque<Reading>& readings = history.readings;
  const Reading last = readings.empty() ? Reading{now, {}} : readings.back();
  const Duration counted =
      job.symptoms.waited - std::exchange(history.counted_wait, job.symptoms.waited);
  const Duration length = now - last.time;
  readings.push_back({now, last.waited + (stood_still ? length : std::min(counted, length))});
  while (readings.size() > 1 && now - readings[1].time >= kWaitingWindow) readings.pop_front();

  const Duration span = now - readings.front().time;
  const Duration waited = readings.back().waited - readings.front().waited;
  if (span < kWaitingWindow || waited <= span / 2) return;
  if (!job.record.concerns[Concern::waiting].empty()) return;
  raise(job, Concern::waiting,
        fmt::format("the job spent {}% of 5 s waiting for memory, because {}", waited * 100 / span,
                    why_waiting(job, usage)));
}

std::string HealthMonitor::why_no_room(const Job& job) const {
  if (const auto why = store_.why_no_node()) return "no memory node answers: " + *why;
  if (!job.quota.report_on(Resource::remote_pages).empty()) {
    return job.quota.account.describe_limit(Resource::remote_pages);
  }
  const StoreStatus store = store_.status();
  std::string why = store.why_no_room;
  // A few slots are free, or the job has ended and given its own back.
  for (const NodeStatus& node : store.nodes) {
    if (!store.why_no_room.empty() || node.why_no_room.empty()) continue;
    why += fmt::format("{}{} {}", why.empty() ? "" : "; ", node.address, node.why_no_room);
  }
  return fmt::format("no node had room: {}", why.empty() ? "they were full for a while" : why);
}

std::string HealthMonitor::why_waiting(const Job& job, const Usage& usage) const {
  if (const auto why = store_.why_no_node()) return "no memory node answers: " + *why;
  std::string problems = describe_problems(store_.status().nodes);
  if (!problems.empty()) return problems;
  if (usage.remote == Bytes{})
    return "it keeps touching new memory, and each first touch is a fault";
  return fmt::format("it uses more than its budget of {} holds; raise --local, or try far tune",
                     format_size(to_bytes(job.budget())));
}

void HealthMonitor::raise(Job& job, Concern concern, std::string_view text) {
  if (!job.raise(concern, text)) return;
  log::write(history_of(job).is_watched ? log::Level::info : log::Level::warning,
             fmt::format("{} of user {}: {}", job.label, job.user, text));
}

std::unique_ptr<shim::Health> HealthMonitor::answer(Job& job, const shim::AskHealth& ask) {
  History& history = history_of(job);
  history.is_watched = true;
  job.note_resident(std::min(ask.peak_resident, to_bytes(kUserSpace.size())));
  note_unattached(job, ask.peak_shared, ask.peak_file);
  raise(job, Concern::never_attached, ask.never_attached.view());

  auto health = std::make_unique<shim::Health>();
  health->local = to_bytes(job.budget());
  health->processes = static_cast<std::uint32_t>(job.processes_ever());
  const std::optional<Instant>& since = history.unanswered_since;
  health->blocked = since && Clock::now() - *since >= kBlockedAfter ? 1 : 0;
  health->concerns = job.record.concerns;
  if (ask.about_nodes != 0) describe_nodes(store_, *health);
  return health;
}

}  // namespace far
