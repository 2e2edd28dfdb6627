#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/units.h"

namespace far {

/// Where a node is, and where a host puts its pages, unless told otherwise.
inline constexpr std::string_view kDefaultPool = "common";
/// What a host leases at a time.
inline constexpr Bytes kDefaultSlabSize = mib(16);

/// Whether a host with these --pool flags uses the pool `name` for every job.
inline bool is_common_pool(const std::vector<std::string>& pools, std::string_view name) {
  return pools.empty() ? name == kDefaultPool : std::ranges::count(pools, name) > 0;
}

/// To follow the address of a node that has no room for a slab.
inline const char* why_full(bool host_limited) {
  return host_limited ? "is at this host's --host-limit" : "is full";
}

/// A node, as placement sees it.
struct Candidate {
  std::uint32_t node = 0;
  /// Equal for two addresses of one node.
  std::uint64_t identity = 0;
  /// Empty where the node has no label.
  std::string_view zone;
  Bytes free;
  bool file_backed = false;
  /// Outside the pool that the slab is meant for.
  bool overflow = false;
};

/// Chooses among nodes that are equally fit for a slab: an index into them. There is at least one.
using Placement = std::function<std::size_t(std::span<const Candidate>)>;

std::span<const std::string_view> placement_names();
/// Null for an unknown name.
Placement make_placement(std::string_view name, std::uint64_t seed);

bool shares_zone(const Candidate& candidate, std::span<const Candidate> others);

/// Where the next copy of a slab goes, given the `holders` of its other copies: never on a holder,
/// in a zone of its own if it can, then in its own pool, and then in RAM.
std::optional<Candidate> place_copy(const Placement& placement,
                                    std::span<const Candidate> candidates,
                                    std::span<const Candidate> holders);

struct SlabHeat {
  std::uint32_t slab = 0;
  /// In the last epoch.
  Pages reads;
  bool in_ram = false;
};

struct TierLimits {
  std::size_t moves = 0;
  Pages hot_reads;
  /// How many more slabs each kind of node can take.
  std::size_t ram_room = 0;
  std::size_t file_room = 0;
};

struct TierPlan {
  std::vector<std::uint32_t> to_ram;
  std::vector<std::uint32_t> to_file;
};

/// One epoch's moves. The hottest slabs in files return to RAM; the coldest in RAM leave it, but
/// only to make room for those, or for one new slab.
TierPlan plan_tiers(std::vector<SlabHeat> slabs, const TierLimits& limits);

}  // namespace far
