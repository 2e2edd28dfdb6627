#pragma once

#include "client/pager/jobs/job_registry.h"
#include "client/pager/layout/process.h"

namespace far {

/// The processes of one pager, and which of them have work.
class ProcessRegistry {
 public:
  /// Takes back the processes that `tables` hold. None has an address space yet.
  ProcessRegistry(Tables& tables, PatchedStore& store, JobRegistry& jobs, TokenSource tokens);

  bool has_room();
  /// A restart forgets it until it is saved. Throws Error if there is no room for it.
  Process& add(Job& job, std::unique_ptr<AddressSpace> space, PageNumber identity_page);
  static void set_space(Process& process, std::unique_ptr<AddressSpace> space);
  /// Its tables must be empty.
  void remove(Process& process);
  /// Tries again to save those that found no room in the state directory, and keeps their jobs
  /// warned. Without a time, it tries at once.
  void save_the_rest(std::optional<Instant> now = {});

  Process* find(ProcessId id) const;
  Process* find(const shim::Token& token) const;
  Process* find_by_identity(std::uint64_t identity) const;
  /// Why the process that had this token was not taken back.
  std::optional<std::string_view> why_lost(const shim::Token& token) const;

  std::size_t count() const { return count_; }
  /// No process has a higher one.
  ProcessId last_id() const { return static_cast<ProcessId>(processes_.size()); }
  template <typename Wanted>
  std::vector<Process*> all(Wanted wanted) const {
    std::vector<Process*> found;
    for (const auto& process : processes_) {
      if (process && wanted(*process)) found.push_back(process.get());
    }
    return found;
  }
  std::vector<Process*> all() const;
  std::vector<Process*> of(const Job& job) const;
  /// The children that have yet to pass the gate of `parent`, and those of them whose check has yet
  /// to hear from it.
  std::vector<Process*> unborn_children_of(const Process& parent) const;
  std::vector<Process*> children_awaiting(const Process& parent) const;

  /// Process::activate() adds to its end.
  const std::vector<Process*>& active() const { return active_; }
  /// Takes those that are `idle` off that list.
  template <typename Idle>
  void retire(Idle idle) {
    std::erase_if(active_,
                  [&](Process* process) { return !(process->is_active_ = !idle(*process)); });
  }
  void rotate_active() { std::rotate(active_.begin(), active_.begin() + 1, active_.end()); }

 private:
  Process& insert(ProcessId id, Job& job);
  void recover_stub(ProcessId id);

  Tables& tables_;
  PatchedStore& store_;
  JobRegistry& jobs_;
  TokenSource tokens_;
  /// By id, with gaps.
  std::vector<std::unique_ptr<Process>> processes_;
  std::size_t count_ = 0;
  std::vector<Process*> active_;
  bool was_full_ = false;
  std::vector<std::pair<shim::Token, std::string_view>> lost_;
  Instant next_save_;
};

}  // namespace far
