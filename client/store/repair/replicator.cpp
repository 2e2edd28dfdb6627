#include "client/store/repair/replicator.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"

namespace far::store {
namespace {

using namespace std::chrono_literals;

/// A node with no zone is a zone of its own.
std::size_t zone_count(std::span<const Candidate> candidates) {
  std::size_t count = 0;
  for (std::size_t index = 0; index < candidates.size(); ++index) {
    if (!shares_zone(candidates[index], candidates.first(index))) ++count;
  }
  return count;
}

}  // namespace

Replicator::Replicator(NodeContext& context, NodeSet& nodes, Leases& leases, SlotSupply& supply,
                       Rebuilder& rebuilder, Borrower& borrower)
    : context_(context),
      slabs_(context.slabs),
      nodes_(nodes),
      leases_(leases),
      supply_(supply),
      rebuilder_(rebuilder),
      borrower_(borrower) {}

Instant Replicator::tick(bool nodes_changed) {
  if (nodes_changed) {
    rebuilder_.forget_failures();
    for (Slab& slab : slabs_.all()) slabs_.touch(slab);
  }
  if (troubled_deserve_a_round()) {
    for (const SlabIndex index : troubled_) slabs_.touch(slabs_[index]);
  }
  while (Slab* slab = slabs_.next_touched()) tend(*slab);
  was_moving_ = moving() > 0;
  if (nodes_changed || troubled_.empty() || context_.now >= next_report_) report_health();
  return troubled_.empty() ? Instant::max() : next_round_;
}

/// A cluster may stay degraded, or in one zone, for good, so a round needs some reason to hope.
bool Replicator::troubled_deserve_a_round() {
  std::vector<std::uint32_t> with_room;
  for (const Candidate& candidate : nodes_.candidates_with_room(Pool::reserved))
    with_room.push_back(candidate.node);
  const bool room_changed = std::exchange(nodes_with_room_, with_room) != with_room;
  if (!room_changed && !(was_moving_ && moving() == 0) && context_.now < next_round_) return false;
  next_round_ = context_.now + 30s;
  return true;
}

CopySet Replicator::staying(const Slab& slab) const {
  const auto stays = [](const Node& node) { return !node.absent() && !node.draining(); };
  return nodes_.copies(slab, stays) - slab.replaced;
}

void Replicator::tend(Slab& slab) {
  troubled_.erase(slab.index);
  if (slab.used == 0) rebuilder_.forget_failure(slab);
  if (!slab.live()) return;
  if (slab.is_borrowed) return borrower_.tend(slab);
  const CopySet sound = slab.complete & nodes_.usable_copies(slab);
  const CopySet good = sound & staying(slab);
  const bool any_lasting = !(sound - nodes_.copies(slab, &Node::draining)).empty();
  if (slab.used == 0 && !leases_.any_for(slab) &&
      (good.size() < slab.copies.size() || good.size() < supply_.copies_possible())) {
    return leases_.give_back(slab);
  }
  if (!slab.copies.empty() && !leases_.any_for(slab)) {
    const auto is_reserved = [](const Node& node) { return node.pool() == Pool::reserved; };
    slabs_.set_pool(slab, nodes_.copies(slab, is_reserved).empty() ? Pool::common : Pool::reserved);
  }
  const auto pool_unknown = [](const Node& node) { return !node.pool(); };
  const bool may_be_reserved = slab.pool == Pool::common &&
                               !context_.options.reserved_pool.empty() &&
                               !nodes_.copies(slab, pool_unknown).empty();
  // A new slab waits for all its copies, or those that came late would have to be rebuilt.
  slabs_.set_writable(
      slab, any_lasting && !may_be_reserved && (slab.used > 0 || leases_.awaited_for(slab) == 0));

  slab.in_files = (good - nodes_.copies(slab, &Node::file_backed)).empty();

  drop_surplus(slab, good);
  if (!rebuilder_.targets(slab).empty()) rebuilder_.request(slab);
  if (slab.used > 0) add_missing(slab);
  const std::size_t replicas = nodes_.replicas(slab.pool);
  if (good.size() != replicas || slab.copies.size() != replicas || separate_zones(slab)) {
    troubled_.insert(slab.index);
  }
}

void Replicator::drop_surplus(Slab& slab, CopySet good) {
  slab.leaving = {};
  if (good.size() < nodes_.replicas(slab.pool)) return;
  while (good.size() > nodes_.replicas(slab.pool)) good.remove(*good.begin());
  slab.leaving = slab.copies - good;
  for (const CopyIndex copy : slab.leaving) {
    if (slab.in_flight[copy] == 0) leases_.give_back(slab, copy);
  }
}

std::size_t Replicator::moving() const {
  return rebuilder_.backlog() + leases_.awaiting_used_slabs();
}

void Replicator::add_missing(Slab& slab) {
  const CopySet counted = staying(slab);
  if (counted.size() + leases_.awaited_for(slab) >= nodes_.replicas(slab.pool)) return;
  const CopySet usable = nodes_.usable_copies(slab);
  const bool stranded = usable.empty() && slab.buffered > 0;
  // Even a partial copy is a source, as it may be the last that has some pages.
  if (stranded || (!usable.empty() && moving() < kMostMoving)) {
    leases_.add_copy(slab, nodes_.candidates_with_room(slab.pool), counted);
  }
}

bool Replicator::separate_zones(Slab& slab) {
  std::vector<Candidate> seen;
  std::optional<CopyIndex> crowded;
  for (const CopyIndex copy : slab.copies) {
    const Candidate candidate = nodes_.holder(slab, copy).candidate();
    if (shares_zone(candidate, seen)) crowded = copy;
    seen.push_back(candidate);
  }
  if (crowded && slab.used > 0 && !leases_.any_for(slab) && moving() < kMostMoving) {
    std::vector<Candidate> elsewhere = nodes_.candidates_with_room(slab.pool);
    std::erase_if(elsewhere,
                  [&](const Candidate& candidate) { return shares_zone(candidate, seen); });
    leases_.add_copy(slab, elsewhere, slab.copies, crowded);
  }
  return crowded.has_value();
}

void Replicator::add_counters(StoreStatus& status) const {
  if (troubled_.empty()) return;
  std::vector<Candidate> candidates;
  for (const Node* node : nodes_.all()) {
    // One that has never answered has no identity, and its zone is unknown.
    if (!node->draining() && node->candidate().identity != 0)
      candidates.push_back(node->candidate());
  }
  const std::size_t zones = zone_count(candidates);
  for (const SlabIndex index : troubled_) {
    const Slab& slab = slabs_[index];
    const CopySet usable = nodes_.usable_copies(slab);
    candidates.clear();
    const CopySet sound = usable & slab.complete;
    for (const CopyIndex copy : sound) candidates.push_back(nodes_.holder(slab, copy).candidate());
    const std::size_t replicas = nodes_.replicas(slab.pool);
    if (candidates.size() < replicas || zone_count(candidates) < std::min(replicas, zones)) {
      status.short_of_replicas += Pages{slab.used};
    }
    const Pages on_nodes{slab.used - slab.buffered};
    status.unreachable +=
        usable.empty() ? on_nodes : std::min(on_nodes, rebuilder_.unreachable(slab));
  }
}

void Replicator::report_health() {
  if (nodes_.starting()) return;
  next_report_ = context_.now + 1s;
  StoreStatus status;
  add_counters(status);
  const bool degraded = status.short_of_replicas > Pages{};
  if (std::exchange(degraded_, degraded) == degraded) return;
  if (degraded) {
    log::warning("degraded: {} is short of replicas or zones ({} asked for); nodes connected: {}",
                 format_size(to_bytes(status.short_of_replicas)), nodes_.replicas(Pool::reserved),
                 context_.nodes.usable());
  } else {
    log::info("no longer degraded: every page has its replicas");
  }
}

std::optional<std::string> Replicator::why_no_room_without(std::span<Node* const> leaving) const {
  const auto leaves = [&](const Node& node) { return std::ranges::count(leaving, &node) > 0; };
  std::vector<Candidate> others = nodes_.candidates_with_room(Pool::reserved);
  std::erase_if(others, [&](const Candidate& candidate) {
    return leaves(nodes_[static_cast<NodeIndex>(candidate.node)]);
  });
  // Empty slabs are given back, and only those that a reservation needs are leased again.
  Pages lacking = supply_.reserved();
  for (const Slab& slab : slabs_.all()) {
    const bool lasts =
        slab.live() && !slab.is_borrowed && (slab.used > 0 || nodes_.copies(slab, leaves).empty());
    if (lasts) lacking = lacking.beyond(slabs_.slab_pages());
  }
  Bytes homeless;
  for (const Slab& slab : slabs_.all()) {
    const CopySet moving = nodes_.copies(slab, leaves);
    if (moving.empty() || slab.is_borrowed || (slab.used == 0 && lacking == Pages{})) continue;
    if (slab.used == 0) lacking = lacking.beyond(slabs_.slab_pages());
    const std::size_t have = (staying(slab) - moving).size() + leases_.awaited_for(slab);
    const std::size_t replicas = nodes_.replicas_without(slab.pool, leaving);
    std::size_t missing = std::min(moving.size(), replicas - std::min(replicas, have));
    std::ranges::sort(others, std::greater{}, &Candidate::free);
    for (Candidate& candidate : others) {
      const auto is_there = [&](const Node& node) {
        return node.candidate().identity == candidate.identity;
      };
      const bool allowed = candidate.overflow || slab.pool == Pool::reserved;
      if (missing > 0 && allowed && candidate.free >= slabs_.slab_size() &&
          nodes_.copies(slab, is_there).empty()) {
        candidate.free -= slabs_.slab_size();
        --missing;
      }
    }
    homeless += slabs_.slab_size() * missing;
  }
  if (homeless == Bytes{}) return std::nullopt;
  return fmt::format(
      "the other nodes lack room for {} of its slabs; add a node or free some memory",
      format_size(homeless));
}

}  // namespace far::store
