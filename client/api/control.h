#pragma once

#include "client/daemon/reports/snapshot.h"
#include "client/daemon/workers/worker.h"

namespace far::shared {
class Service;
}

namespace far::api {

/// Why a request was not carried out.
struct Refusal : std::runtime_error {
  enum class Kind : std::uint8_t { not_found, invalid, forbidden, impossible, unavailable };

  template <typename... Args>
  Refusal(Kind its_kind, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), kind(its_kind) {}

  Kind kind;
};

struct HostSnapshot {
  std::vector<JobSnapshot> jobs;
  StoreStatus store;
};

struct JobSamples {
  JobSnapshot job;
  Sampling::Batch batch;
};

struct LocatedCore {
  std::size_t worker = 0;
  CoreFacts facts;
};

struct CoreKey {
  std::size_t worker = 0;
  shim::CoreMark mark;
};

/// As commands spell it.
std::string format_job_id(std::uint32_t id);

/// What one user of one pod may see and do, across all workers. Any thread may call it. Each call
/// waits for the workers, and throws Refusal.
class Control {
 public:
  Control(Workers& workers, shared::Service& regions, const Owner& caller)
      : workers_(workers), regions_(regions), caller_(caller) {}

  HostSnapshot status() const;
  /// `job` is an id or a name.
  JobSnapshot set_budget(const std::string& job, Bytes size) const;
  /// A share of its heap.
  JobSnapshot set_budget(const std::string& job, Percentage share) const;
  JobSnapshot set_automatic(const std::string& job, Percentage max_stall) const;
  /// See Sampling::read().
  JobSamples sample(const std::string& job, std::uint64_t session, bool is_last) const;
  JobSnapshot recall(const std::string& job) const;
  void drain(const std::string& node) const;
  void undo_drain(const std::string& node) const;

  /// Those whose pages are kept, and every process that runs.
  std::vector<LocatedCore> cores() const;
  shim::LastMove open_core(const CoreKey& key) const;
  CoreChunk read_core(const CoreKey& key, PageNumber from) const;
  void close_core(const CoreKey& key) const;

 private:
  struct JobLocation {
    std::size_t worker = 0;
    std::uint32_t id = 0;
    Owner owner;
  };

  /// Without the jobs that this user may not see, and without users' own nodes.
  std::vector<WorkerSnapshot> snapshots() const;
  void check_may_drain(const std::string& node) const;
  JobLocation find(const std::string& job) const;
  bool may_read(const CoreFacts& core) const;
  /// Runs `work(KeptCores&, const CoreFacts&)` on the worker that keeps its pages.
  template <typename Work>
  auto with_core(const CoreKey& key, Work work) const;
  JobSnapshot change(const std::string& job, std::function<void(Worker::Parts&, Job&)> apply) const;
  /// Runs `work` on every shared worker at once.
  template <typename Work>
  auto ask_all(const Work& work) const;

  Workers& workers_;
  shared::Service& regions_;
  Owner caller_;
};

}  // namespace far::api
