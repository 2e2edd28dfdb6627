#include "client/store/repair/tiering.h"

#include <algorithm>

namespace far::store {

Tiering::Tiering(NodeContext& context, NodeSet& nodes, Leases& leases)
    : context_(context),
      nodes_(nodes),
      leases_(leases),
      epoch_end_(context.now + context.options.tier_epoch) {}

Instant Tiering::tick() {
  if (std::ranges::all_of(nodes_.all(), &Node::file_backed) ||
      std::ranges::none_of(nodes_.all(), &Node::file_backed)) {
    return Instant::max();
  }
  if (context_.now < epoch_end_) return epoch_end_;
  const StoreOptions& options = context_.options;
  const TierPlan plan = plan_tiers(take_heat(), {.moves = options.tier_moves,
                                                 .hot_reads = options.tier_hot_reads,
                                                 .ram_room = room(false),
                                                 .file_room = room(true)});
  for (const SlabIndex index : plan.to_ram) move(context_.slabs[index], false);
  for (const SlabIndex index : plan.to_file) move(context_.slabs[index], true);
  epoch_end_ = context_.now + options.tier_epoch;
  return epoch_end_;
}

std::vector<Candidate> Tiering::candidates_in(bool file_backed) const {
  std::vector<Candidate> found = nodes_.candidates_with_room(Pool::common);
  std::erase_if(found,
                [&](const Candidate& candidate) { return candidate.file_backed != file_backed; });
  return found;
}

std::size_t Tiering::room(bool file_backed) const {
  std::size_t slabs = 0;
  for (const Candidate& candidate : candidates_in(file_backed)) {
    slabs += candidate.free.count / context_.slabs.slab_size().count;
  }
  return slabs;
}

/// Of the slabs that are at rest. Reads go to a copy in RAM if there is one.
std::vector<SlabHeat> Tiering::take_heat() {
  std::vector<SlabHeat> heat;
  for (Slab& slab : context_.slabs.all()) {
    const Pages reads = std::exchange(slab.reads, {});
    const CopySet sound = slab.complete & nodes_.usable_copies(slab);
    if (slab.used == 0 || slab.is_borrowed || slab.pool != Pool::common ||
        sound.size() != nodes_.replicas(slab.pool) || !(slab.copies - sound).empty() ||
        leases_.any_for(slab)) {
      continue;
    }
    const bool in_ram = !(sound - nodes_.copies(slab, &Node::file_backed)).empty();
    heat.push_back({.slab = slab.index, .reads = reads, .in_ram = in_ram});
  }
  return heat;
}

void Tiering::move(Slab& slab, bool to_file) {
  const CopySet in_files = nodes_.copies(slab, &Node::file_backed);
  const CopyIndex moving = *(to_file ? slab.copies - in_files : in_files).begin();
  CopySet staying = slab.copies;
  staying.remove(moving);
  std::vector<Candidate> holders;
  for (const CopyIndex copy : staying) holders.push_back(nodes_.holder(slab, copy).candidate());
  std::vector<Candidate> candidates = candidates_in(to_file);
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return shares_zone(candidate, holders); });
  leases_.add_copy(slab, candidates, staying, moving);
}

}  // namespace far::store
