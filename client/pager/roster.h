#pragma once

#include <functional>
#include <map>
#include <memory>

#include "client/pager/context.h"

namespace far {

/// The sums over jobs that have closed.
struct EndedJobs {
  SectionCounters counters;
  Pages lost;
};

/// The jobs and processes of one pager, with their records.
class Roster {
 public:
  using TokenSource = std::function<shim::Token()>;

  Roster(Context& context, TokenSource tokens) : context_(context), tokens_(std::move(tokens)) {}

  /// Rebuilds everything from the tables; no process has an address space yet. Throws Error if
  /// a job's record is damaged.
  void recover();
  /// Why the process that had this token was left out.
  std::optional<std::string_view> why_lost(const shim::Token& token) const;
  /// Gives a process its copy in the state directory, if there is room.
  void save(Process& process);
  /// Tries again, now and then, for those that have none, and keeps their jobs warned.
  void save_the_rest(bool at_once = false);

  /// Finds or makes the job, and holds it open. Throws Error for a wrong config, or past a limit.
  Job& open_job(std::uint32_t user, const shim::Hello& hello, Bytes default_budget,
                Pod pod = Pod::host);
  void release_job(Job& job);
  /// Why its user may not raise the job's reserve to `size`.
  std::optional<std::string> why_not_reserve(const Job& job, Pages size) const;
  /// Counts the job's reserve, or a larger one that is on its way, against its user.
  void bill_reserve(Job& job, Pages wished) const;

  bool has_room_for_process();
  /// A restart forgets it until it is saved. Throws Error if there is no room for it.
  Process& add_process(Job& job, std::unique_ptr<AddressSpace> space, PageNumber identity_page);
  /// Its tables must be empty.
  void remove_process(Process& process);

  Process* find(ProcessId id) const;
  Process* find(const shim::Token& token) const;
  Process* find_by_identity(std::uint64_t identity) const;

  const std::map<std::uint32_t, std::unique_ptr<Job>>& jobs() const { return jobs_; }
  /// Indexed by record, with gaps.
  const std::vector<std::unique_ptr<Process>>& processes() const { return processes_; }
  std::size_t process_count() const { return process_count_; }
  const EndedJobs& ended() const { return ended_; }

 private:
  Job& place_job(std::uint32_t index);
  Process& place(ProcessId id, Job& job);
  void recover_processes();
  void recover_stub(ProcessId id);
  void close_if_unused(Job& job);

  Context& context_;
  TokenSource tokens_;
  Accounts unlimited_;
  Accounts& accounts_ =
      context_.sharing.accounts == nullptr ? unlimited_ : *context_.sharing.accounts;
  /// By user.
  std::map<std::uint32_t, BufferTally> buffer_tallies_;
  std::map<std::uint32_t, std::unique_ptr<Job>> jobs_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::size_t process_count_ = 0;
  bool was_full_ = false;
  EndedJobs ended_;
  std::vector<std::pair<shim::Token, std::string_view>> lost_;
  Instant next_save_;
};

}  // namespace far
