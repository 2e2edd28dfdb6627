#include "policies/budgets.h"

#include <map>
#include <numeric>

namespace far {
namespace {

/// The shim's outbox, landing area and spare huge pages, which fill when eviction starts.
constexpr Pages kStaging = to_pages(mib(12));
constexpr Pages kRoomToGrow = to_pages(mib(16));

using Pool = std::vector<const Claim*>;

/// For staging, the program's files, and whatever grows between two samples.
Pages headroom(Pages limit, std::size_t processes) {
  return limit / 16 + std::min(kStaging * std::max<std::size_t>(processes, 1), limit / 4);
}

std::vector<Pages> shares_of(Pages total, const Pool& pool) {
  std::vector<Pages> demands;
  for (const Claim* claim : pool) {
    demands.push_back(claim->heap_size + claim->heap_size / 4 + kRoomToGrow);
  }
  return divide_by_demand(total, demands);
}

/// Changes too small to matter are skipped.
void grant(Claim& claim, Pages budget) {
  budget = std::max(budget, claim.floor);
  const Pages change = std::max(budget.beyond(claim.budget), claim.budget.beyond(budget));
  if (!claim.frozen && change > budget / 256) claim.budget = budget;
}

void take_sample(Claim& claim, const Pool& pool) {
  if (!claim.sample || claim.frozen) return;
  HeapRange heap;
  std::size_t processes = 0;
  for (const Claim* member : pool) {
    heap.least += member->local.least;
    heap.most += member->local.most;
    processes += member->processes;
  }
  claim.room.update(*claim.sample, heap, processes);
}

void allot_in_cgroup(Claim& claim, const Pool& pool) {
  Pages taken;
  for (const Claim* member : pool) {
    if (member != &claim) taken += std::max(member->budget, member->local.most);
  }
  const Pages room = claim.room.size();
  const Pages share = shares_of(room, pool)[std::ranges::find(pool, &claim) - pool.begin()];
  grant(claim, std::min(share, room.beyond(taken)));
}

}  // namespace

std::vector<Pages> divide_by_demand(Pages total, std::span<const Pages> demands) {
  std::vector<std::size_t> order(demands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return demands[index]; });
  std::vector<Pages> shares(demands.size());
  std::size_t left = demands.size();
  for (const std::size_t index : order) {
    shares[index] = std::min(demands[index], total / left--);
    total -= shares[index];
  }
  for (Pages& share : shares) share += total / shares.size();
  return shares;
}

void HeapRoom::update(const CgroupSample& sample, HeapRange heap, std::size_t processes) {
  const Pages ceiling = std::max(sample.anonymous, sample.own_anonymous).beyond(heap.least);
  // Other jobs' figures may be a review old, so it takes two samples to lower the estimate.
  other_anonymous_ = std::min(other_anonymous_, std::max(ceiling, last_ceiling_));
  other_anonymous_ = std::max(other_anonymous_, sample.anonymous.beyond(heap.most));
  last_ceiling_ = ceiling;
  size_ = sample.limit.beyond(other_anonymous_ + sample.other + headroom(sample.limit, processes));
}

void allot(std::span<Claim* const> own, std::span<const Claim> others, Pages host_total) {
  std::map<std::uint64_t, Pool> pools;
  for (const Claim* claim : own) pools[claim->cgroup].push_back(claim);
  for (const Claim& claim : others) pools[claim.cgroup].push_back(&claim);

  const std::vector<Pages> host_shares = shares_of(host_total, pools[0]);
  auto host_share = host_shares.begin();
  for (Claim* claim : own) {
    if (claim->cgroup == 0) {
      grant(*claim, *host_share++);
    } else {
      take_sample(*claim, pools[claim->cgroup]);
      allot_in_cgroup(*claim, pools[claim->cgroup]);
    }
  }
}

}  // namespace far
