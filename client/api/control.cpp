#include "client/api/control.h"

#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "client/shared/service.h"

namespace far::api {
namespace {

using Kind = Refusal::Kind;

/// An evictor that is stopped gives no new figures, and its last ones are used.
constexpr Duration kLongestWaitForRoom = std::chrono::seconds(1);

constexpr std::chrono::seconds kTimeout{5};

/// The work may still run after this gives up, so it must own all that it refers to.
template <typename Answer>
Answer await(std::future<Answer> answer) {
  if (answer.wait_for(kTimeout) == std::future_status::ready) return answer.get();
  throw Refusal(Kind::unavailable,
                "a worker of fard gave no answer in {} s, and may yet do what was "
                "asked; see fard's log",
                kTimeout.count());
}

Worker& responsive(Worker& worker) {
  if (!worker.is_swamped()) return worker;
  throw Refusal(Kind::unavailable, "a worker of fard has stopped answering; see fard's log");
}

[[noreturn]] void refuse_unknown_core() {
  throw Refusal(Kind::not_found,
                "fard keeps no pages of yours for that file; far core lists those that it keeps");
}

bool is_marked(const Process& process) {
  return process.channel() != nullptr && process.channel()->crash.mark != shim::CoreMark{};
}

void check_length(const std::string& text, std::string_view what) {
  if (!text.empty() && text.size() <= shim::kLongestName) return;
  throw Refusal(Kind::invalid, "name a {} in 1 to {} bytes; far status lists them", what,
                shim::kLongestName);
}

/// Each worker has checked its own slabs against all the free space, which they have to share.
void check_room_for_all(const std::vector<WorkerSnapshot>& workers, const std::string& leaving) {
  const auto leaves = [&](const NodeStatus& node) {
    return node.address == leaving || node.name == leaving;
  };
  Bytes needed;
  std::size_t movers = 0;
  for (const WorkerSnapshot& worker : workers) {
    const Bytes before = needed;
    for (const NodeStatus& node : worker.store.nodes) {
      if (leaves(node) && node.used > Bytes{} && node.drain == DrainState::none) {
        needed += node.leased;
      }
    }
    if (needed > before) ++movers;
  }
  Bytes room;
  for (const NodeStatus& node : merged_store_status(workers).nodes) {
    if (!leaves(node) && node.health != NodeHealth::down && node.drain == DrainState::none) {
      room += node.free;
    }
  }
  if (movers < 2 || needed <= room) return;
  throw Refusal(Kind::impossible,
                "cannot drain {}: the other nodes lack room for {} of its slabs; add a "
                "node or free some memory",
                leaving, format_size(needed - room));
}

void refuse_if_any(const std::vector<std::optional<std::string>>& objections) {
  for (const std::optional<std::string>& why : objections) {
    if (why) throw Refusal(Kind::impossible, "{}", *why);
  }
}

}  // namespace

std::string format_job_id(std::uint32_t id) { return fmt::format("{:08x}", id); }

template <typename Work>
auto Control::ask_all(const Work& work) const {
  using Answer = std::invoke_result_t<Work, Worker::Parts&>;
  std::vector<std::future<Answer>> pending;
  for (Worker& worker : workers_.shared) pending.push_back(responsive(worker).call(work));
  std::vector<Answer> answers;
  for (std::future<Answer>& answer : pending) answers.push_back(await(std::move(answer)));
  return answers;
}

std::vector<WorkerSnapshot> Control::snapshots() const {
  std::vector<WorkerSnapshot> workers = ask_all(&snapshot_of);
  std::ranges::move(tenant_snapshots(workers_), std::back_inserter(workers));
  for (WorkerSnapshot& worker : workers) {
    std::erase_if(worker.jobs, [&](const JobSnapshot& job) {
      return !caller_.reaches({job.user, job.pod});
    });
  }
  return workers;
}

HostSnapshot Control::status() const {
  std::vector<WorkerSnapshot> workers = snapshots();
  HostSnapshot host{.store = merged_store_status(workers)};
  for (WorkerSnapshot& worker : workers) {
    std::ranges::move(worker.jobs, std::back_inserter(host.jobs));
  }
  std::ranges::sort(host.jobs, {},
                    [](const JobSnapshot& job) { return std::tie(job.user, job.name, job.id); });
  return host;
}

Control::JobLocation Control::find(const std::string& job) const {
  check_length(job, "job");
  std::vector<JobLocation> by_id;
  std::vector<JobLocation> by_name;
  const std::vector<WorkerSnapshot> workers = snapshots();
  for (std::size_t worker = 0; worker < workers.size(); ++worker) {
    for (const JobSnapshot& known : workers[worker].jobs) {
      const JobLocation location{worker, known.id, {known.user, known.pod}};
      if (::strcasecmp(job.c_str(), format_job_id(known.id).c_str()) == 0)
        by_id.push_back(location);
      if (known.name == job) by_name.push_back(location);
    }
  }
  // Ids come first, so that no user can put a job out of reach by naming another after it.
  const std::vector<JobLocation>& found = by_id.empty() ? by_name : by_id;
  if (found.size() == 1) return found.front();
  if (found.empty()) {
    throw Refusal(Kind::not_found, R"({} no job "{}"; far status lists them)",
                  caller_.is_operator() ? "there is" : "you have", printable(job));
  }
  throw Refusal(Kind::invalid, R"({} users or pods have a job "{}"; give its id, from far status)",
                found.size(), printable(job));
}

JobSnapshot Control::change(const std::string& job,
                            std::function<void(Worker::Parts&, Job&)> apply) const {
  const JobLocation location = find(job);
  const auto work = [location,
                     apply = std::move(apply)](Worker::Parts& parts) -> std::optional<JobSnapshot> {
    for (Job* known : parts.pager.jobs().all()) {
      if (known->record.id != location.id || known->owner() != location.owner) continue;
      apply(parts, *known);
      return take_snapshot(*known, parts.pager);
    }
    return std::nullopt;
  };
  const std::optional<JobSnapshot> changed =
      await(responsive(workers_[location.worker]).call(work));
  if (changed) return *changed;
  throw Refusal(Kind::not_found, "job {} has ended", format_job_id(location.id));
}

JobSnapshot Control::set_budget(const std::string& job, Bytes size) const {
  try {
    JobSnapshot changed = change(
        job, [size](Worker::Parts& parts, Job& found) { parts.pager.set_budget(found, size); });
    log::info("user {} set the budget of job {} to {}", caller_.user, format_job_id(changed.id),
              format_size(size));
    return changed;
  } catch (const Error& error) {
    throw Refusal(Kind::impossible, "the budget stays as it was: {}", error.what());
  }
}

JobSnapshot Control::set_budget(const std::string& job, Percentage share) const {
  const JobSnapshot found = change(job, [](Worker::Parts&, Job&) {});
  const Bytes heap = to_bytes(found.local + found.remote);
  if (heap == Bytes{}) {
    throw Refusal(Kind::impossible, "the budget stays as it was: the job has no heap yet");
  }
  const auto size = static_cast<std::uint64_t>(static_cast<double>(heap.count) * share.fraction());
  return set_budget(format_job_id(found.id), Bytes{size});
}

JobSnapshot Control::set_automatic(const std::string& job, Percentage max_stall) const {
  JobSnapshot changed = change(job, [max_stall](Worker::Parts& parts, Job& found) {
    parts.pager.set_automatic(found, max_stall);
    parts.budgets.follow(found);
  });
  log::info("user {} made the budget of job {} automatic", caller_.user, format_job_id(changed.id));
  return changed;
}

JobSamples Control::sample(const std::string& job, std::uint64_t session, bool is_last) const {
  const auto batch = std::make_shared<Sampling::Batch>();
  try {
    JobSnapshot sampled = change(job, [=](Worker::Parts& parts, Job& found) {
      *batch = parts.pager.sampling().read(found, session, is_last, Clock::now());
    });
    return {std::move(sampled), std::move(*batch)};
  } catch (const Error& error) {
    throw Refusal(Kind::impossible, "cannot size job {}: {}", printable(job), error.what());
  }
}

JobSnapshot Control::recall(const std::string& job) const {
  const std::string id = format_job_id(
      change(job, [](Worker::Parts& parts, Job& found) { parts.pager.recall().ask(found); }).id);
  try {
    for (const Instant deadline = Clock::now() + kLongestWaitForRoom;;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      JobSnapshot changed = change(id, [deadline](Worker::Parts& parts, Job& found) {
        Pager& pager = parts.pager;
        if (pager.recall().has_answers(found) || Clock::now() > deadline) pager.start_recall(found);
      });
      if (!changed.recalled) continue;
      log::info("user {} recalled job {}", caller_.user, id);
      return changed;
    }
  } catch (const Error& shortage) {
    throw Refusal(Kind::impossible,
                  "job {} stays as it is: {}. Free some memory, or raise the limit; a "
                  "debugger can do without, by `far core pid:PID FILE`",
                  printable(job), shortage.what());
  }
}

void Control::check_may_drain(const std::string& node) const {
  if (!caller_.is_operator()) {
    throw Refusal(Kind::forbidden,
                  "only the host's root and fard's own user may drain a node; use sudo");
  }
  check_length(node, "node");
}

void Control::drain(const std::string& node) const {
  check_may_drain(node);
  refuse_if_any(ask_all([node](Worker::Parts& parts) { return parts.store->why_not_drain(node); }));
  check_room_for_all(snapshots(), node);
  if (const auto why = regions_.why_not_drain(node)) {
    throw Refusal(Kind::impossible, "cannot drain {}: {}", node, *why);
  }
  refuse_if_any(ask_all([node](Worker::Parts& parts) { return parts.store->drain(node); }));
  log::info("user {} started to drain {}", caller_.user, node);
}

void Control::undo_drain(const std::string& node) const {
  check_may_drain(node);
  refuse_if_any(ask_all([node](Worker::Parts& parts) { return parts.store->undrain(node); }));
  regions_.undo_drain(node);
  log::info("user {} undid the drain of {}", caller_.user, node);
}

bool Control::may_read(const CoreFacts& core) const {
  return caller_.reaches({core.user, core.pod}) && (caller_.user == 0 || caller_.user == core.user);
}

std::vector<LocatedCore> Control::cores() const {
  const auto all_of = [](Worker::Parts& parts) {
    parts.pager.drop_ended();
    std::vector<CoreFacts> all = parts.pager.cores().list();
    for (Process* process : parts.pager.processes().all()) {
      if (is_marked(*process)) all.push_back(CoreFacts::of(*process));
    }
    return all;
  };
  // A tenant that waits for its own nodes must not hide everyone else's cores.
  std::vector<std::vector<CoreFacts>> answers = workers_.ask_from(0, all_of, kTimeout);
  std::vector<LocatedCore> found;
  for (std::size_t index = 0; index < answers.size(); ++index) {
    for (CoreFacts& core : answers[index]) {
      if (may_read(core)) found.push_back({index, std::move(core)});
    }
  }
  return found;
}

template <typename Work>
auto Control::with_core(const CoreKey& key, Work work) const {
  if (key.worker >= workers_.size()) refuse_unknown_core();
  using Answer = std::invoke_result_t<Work, KeptCores&, const CoreFacts&>;
  const auto if_allowed = [*this, key, work](Worker::Parts& parts) -> std::optional<Answer> {
    const CoreFacts* core = parts.pager.cores().open(key.mark);
    if (core == nullptr || !may_read(*core)) return {};
    return work(parts.pager.cores(), *core);
  };
  std::optional<Answer> answer = await(responsive(workers_[key.worker]).call(if_allowed));
  if (!answer) refuse_unknown_core();
  return std::move(*answer);
}

shim::LastMove Control::open_core(const CoreKey& key) const {
  if (key.worker >= workers_.size()) refuse_unknown_core();
  await(responsive(workers_[key.worker]).call([*this, key](Worker::Parts& parts) {
    for (Process* process : parts.pager.processes().all()) {
      if (is_marked(*process) && process->channel()->crash.mark.matches(key.mark) &&
          may_read(CoreFacts::of(*process))) {
        parts.pager.cores().keep_running(*process);
      }
    }
  }));
  return with_core(key, [](KeptCores&, const CoreFacts& core) { return core.last_move; });
}

CoreChunk Control::read_core(const CoreKey& key, PageNumber from) const {
  try {
    return await(with_core(key, [key, from](KeptCores& cores, const CoreFacts&) {
      return cores.read(key.mark, from);
    }));
  } catch (const Error& error) {
    throw Refusal(Kind::impossible, "{}", error.what());
  }
}

void Control::close_core(const CoreKey& key) const {
  with_core(key, [key](KeptCores& cores, const CoreFacts&) {
    cores.release(key.mark);
    return true;
  });
  log::info("user {} completed core {:08x}", caller_.user, key.mark.id);
}

}  // namespace far::api
