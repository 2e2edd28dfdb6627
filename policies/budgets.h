#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/units.h"
#include "policies/idle_squeeze.h"
#include "policies/pod.h"

/// The budgets of jobs that were given none.
namespace far {

/// Each first gets a quarter of an equal share, or its demand if that is less. The rest goes by
/// weight to those who are still short, and what is left after all demands is spread evenly.
std::vector<Pages> divide_by_weight(Pages total, std::span<const Pages> demands,
                                    std::span<const double> weights);

/// What a cgroup held at some moment since the last review, and could not give back.
struct CgroupSample {
  Pages limit;
  /// Heap, stacks, data segments, and processes that run without the shim.
  Pages anonymous;
  /// Shared, locked and kernel memory.
  Pages other;
  /// The sum of what the job's own processes call theirs. Pages shared by a fork count once for
  /// each here, as they do in the heap's size.
  Pages own_anonymous;
};

/// The least and the most heap that was local since the last review.
struct HeapRange {
  Pages least;
  Pages most;
};

/// Works out how much heap fits under a cgroup's limit. The heap changes while it is sampled, so a
/// sample only bounds what is not heap; the estimate moves when it falls outside those bounds.
class HeapRoom {
 public:
  void update(const CgroupSample& sample, HeapRange heap, std::size_t processes);
  Pages size() const { return size_; }

 private:
  Pages size_;
  Pages other_anonymous_;
  Pages last_ceiling_;
};

/// One job's standing in the pool that it draws from.
struct Claim {
  /// Zero is the host's pool.
  std::uint64_t cgroup = 0;
  /// Local and remote.
  Pages heap_size;
  HeapRange local;
  std::size_t processes = 0;
  /// The smallest budget that it can run in.
  Pages floor;
  /// A new one, if any.
  std::optional<CgroupSample> sample;
  /// A program names its own cgroup, so only an operator's claim counts against others there.
  bool trusted = true;
  std::uint32_t user = 0;
  Pod pod = Pod::host;
  /// What one more page would save it, as SavingsEstimator::worth().
  double worth = 0;

  // Kept from one review to the next.
  /// Its figures cannot be trusted yet, so its budget stays.
  bool frozen = false;
  HeapRoom room;
  /// In the host's pool.
  double weight = 1;
  IdleSqueeze squeeze;
  Pages budget;
};

/// Call once an epoch. In the host's pool, moves weight to the jobs that memory is worth most to.
void reweigh(std::span<Claim* const> own, std::span<const Claim> others);

/// Sets the budgets of `own`. A cgroup's limit is hard, so there a job gets only what the others
/// have already given up. Each job goes by its own samples.
void allot(std::span<Claim* const> own, std::span<const Claim> others, Pages host_total);

}  // namespace far
