#include "client/pager/jobs/job_registry.h"

#include "client/pager/jobs/secrets.h"
#include "client/pager/tables/recovery.h"

namespace far {
namespace {

void require_room(const Account& account, Resource resource) {
  if (account.room(resource) == 0) throw Error("{}", account.describe_limit(resource));
}

void require_room_for_process(const Account& account) {
  require_room(account, Resource::connections);
  require_room(account, Resource::table_bytes);
}

ConfigFile config_of(const shim::Hello& hello) {
  return {hello.config.view(), hello.config_name.view()};
}

}  // namespace

JobRegistry::JobRegistry(Tables& tables, Scheduler& scheduler, TokenSource tokens,
                         Accounts* accounts, bool on_host_nodes)
    : records_(tables.jobs),
      scheduler_(scheduler),
      tokens_(std::move(tokens)),
      accounts_(accounts == nullptr ? unlimited_ : *accounts),
      on_host_nodes_(on_host_nodes) {
  check_job_records(tables);
  for (std::uint32_t index = 0; index < records_.size(); ++index) {
    if (records_[index].used_by != 0) add(index, config_of(records_[index].hello));
  }
}

Job& JobRegistry::open(const Owner& owner, const shim::Hello& hello, Bytes default_budget) {
  const bool by_key = hello.entry == shim::Entry::by_key;
  for (const auto& [index, job] : jobs_) {
    if (by_key ? is_admitted(hello, job->record.hello.key, job->name)
               : job->owner() == owner && !job->name.empty() && job->name == hello.job.view()) {
      require_room_for_process(job->quota.account);
      return hold(*job);
    }
  }
  if (by_key) throw Error("{}", kUnknownKey);
  require_room_for_process(accounts_.of(owner));
  require_room(accounts_.of(owner), Resource::jobs);
  ConfigFile config = config_of(hello);
  const auto given = hello.local == Bytes{} ? std::nullopt : std::optional(hello.local);
  const Pages budget = config.for_budget({given, default_budget}).local;
  if (!records_.reserve(1).ok()) {
    if (jobs_.size() < Tables::kMostJobs) {
      throw Error("fard's state directory is full, so it takes no new job; make room in it");
    }
    throw Error("a worker of fard takes {} jobs", Tables::kMostJobs);
  }
  const std::uint32_t index = records_.allocate();
  JobRecord& record = records_[index];
  record.user = owner.user;
  record.pod = owner.pod;
  record.id = static_cast<std::uint32_t>(tokens_()[1]);
  record.follows = hello.max_stall != Percentage{} || (!given && !config.sets_budget());
  record.hello = hello;
  record.hello.max_stall = std::min(hello.max_stall, shim::kMostStall);
  record.hello.local = to_bytes(budget);
  if (hello.key == shim::Token{}) record.hello.key = tokens_();
  order_stores();
  record.used_by = 1;
  return hold(add(index, std::move(config)));
}

Job& JobRegistry::add(std::uint32_t index, ConfigFile config) {
  JobRecord& record = records_[index];
  Account& account = accounts_.of({record.user, record.pod});
  auto job = std::make_unique<Job>(index, record, std::move(config), account, on_host_nodes_);
  job->bill_.set(Resource::jobs, 1);
  return *(jobs_[index] = std::move(job));
}

void JobRegistry::close_if_unused(Job& job) {
  if (job.connections_ > 0 || job.processes_ > 0) return;
  ended_.counters += job.counters();
  ended_.lost += job.lost();
  scheduler_.leave(job.seat);
  records_.release(job.index);
  jobs_.erase(jobs_.find(job.index));
}

Job* JobRegistry::find(std::uint32_t index) const {
  const auto found = jobs_.find(index);
  return found == jobs_.end() ? nullptr : found->second.get();
}

std::vector<Job*> JobRegistry::all() const {
  std::vector<Job*> jobs;
  for (const auto& [index, job] : jobs_) jobs.push_back(job.get());
  return jobs;
}

}  // namespace far
