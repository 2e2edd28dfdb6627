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

Pages demand_of(const Claim& claim) {
  const Pages demand = claim.heap_size + claim.heap_size / 4 + kRoomToGrow;
  return std::min(demand, claim.squeeze.ceiling().value_or(demand));
}

std::vector<Pages> shares_of(Pages total, const Pool& pool) {
  std::vector<Pages> demands;
  std::vector<double> weights;
  for (const Claim* claim : pool) {
    demands.push_back(demand_of(*claim));
    weights.push_back(claim->cgroup == 0 ? claim->weight : 1);
  }
  return divide_by_weight(total, demands, weights);
}

/// Among users first, so that more jobs earn a user no more.
std::vector<Pages> host_shares_of(Pages total, const Pool& pool) {
  std::map<std::uint32_t, Pool> by_user;
  for (const Claim* claim : pool) by_user[claim->user].push_back(claim);
  std::vector<Pages> demands(by_user.size());
  std::vector<double> weights(by_user.size());
  std::size_t place = 0;
  for (const auto& [user, claims] : by_user) {
    for (const Claim* claim : claims) {
      demands[place] += demand_of(*claim);
      weights[place] = std::max(weights[place], claim->weight);
    }
    ++place;
  }
  const std::vector<Pages> totals = divide_by_weight(total, demands, weights);
  std::map<const Claim*, Pages> by_claim;
  place = 0;
  for (const auto& [user, claims] : by_user) {
    const std::vector<Pages> parts = shares_of(totals[place++], claims);
    for (std::size_t job = 0; job < claims.size(); ++job) by_claim[claims[job]] = parts[job];
  }
  std::vector<Pages> shares;
  for (const Claim* claim : pool) shares.push_back(by_claim[claim]);
  return shares;
}

/// Changes too small to matter are skipped.
void grant(Claim& claim, Pages budget) {
  budget = std::max(std::min(budget, claim.squeeze.ceiling().value_or(budget)), claim.floor);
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

std::vector<Pages> divide_by_weight(Pages total, std::span<const Pages> demands,
                                    std::span<const double> weights) {
  if (demands.empty()) return {};
  const Pages floor = total / (demands.size() * 4);
  std::vector<Pages> shares;
  for (const Pages demand : demands) {
    shares.push_back(std::min(demand, floor));
    total -= shares.back();
  }
  const auto unmet = [&](std::size_t index) { return demands[index] - shares[index]; };
  std::vector<std::size_t> order(demands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) {
    return static_cast<double>(unmet(index).count) / weights[index];
  });
  double weight_left = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const std::size_t index : order) {
    const double due = static_cast<double>(total.count) * weights[index] / weight_left;
    const Pages more = std::min({unmet(index), Pages{static_cast<std::uint64_t>(due)}, total});
    shares[index] += more;
    total -= more;
    weight_left -= weights[index];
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

void reweigh(std::span<Claim* const> own, std::span<const Claim> others) {
  constexpr double kStep = 1.2;
  constexpr double kLeastWeight = 1.0 / 64;
  /// In microseconds a second, were the best job's budget doubled.
  constexpr double kNegligibleSaving = 1000;
  double best = 0;
  const auto consider = [&](const Claim& claim) {
    const bool matters = claim.worth * static_cast<double>(claim.budget.count) > kNegligibleSaving;
    if (claim.cgroup == 0 && matters) best = std::max(best, claim.worth);
  };
  for (const Claim* claim : own) consider(*claim);
  std::ranges::for_each(others, consider);
  if (best == 0) return;
  // Between the two bounds nothing moves, since estimates are rough and each move costs misses.
  for (Claim* claim : own) {
    if (claim->worth >= best * 0.8) claim->weight = std::min(claim->weight * kStep, 1.0);
    if (claim->worth < best * 0.5) claim->weight = std::max(claim->weight / kStep, kLeastWeight);
  }
}

void allot(std::span<Claim* const> own, std::span<const Claim> others, Pages host_total) {
  std::map<std::uint64_t, Pool> pools;
  for (const Claim* claim : own) pools[claim->cgroup].push_back(claim);
  for (const Claim& claim : others) pools[claim.cgroup].push_back(&claim);

  const std::vector<Pages> host_shares = host_shares_of(host_total, pools[0]);
  auto host_share = host_shares.begin();
  for (Claim* claim : own) {
    if (claim->cgroup == 0) {
      grant(*claim, *host_share++);
    } else {
      Pool pool = pools[claim->cgroup];
      std::erase_if(pool, [&](const Claim* other) {
        return !other->trusted && (other->user != claim->user || other->pod != claim->pod);
      });
      take_sample(*claim, pool);
      allot_in_cgroup(*claim, pool);
    }
  }
}

}  // namespace far
