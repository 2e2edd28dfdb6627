#include "client/store/nodes/slot_supply.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"

namespace far::store {
namespace {

using namespace std::chrono_literals;

constexpr Duration kHalfLife = 25ms;
constexpr Duration kDemandLasts = 1s;
constexpr Duration kSurplusLasts = 500ms;

}  // namespace

SlotSupply::SlotSupply(NodeContext& context, NodeSet& nodes, Leases& leases, Pool pool)
    : context_(context),
      slabs_(context.slabs),
      nodes_(nodes),
      leases_(leases),
      pool_(pool),
      allocator_(slabs_, pool),
      last_halved_(context.now),
      last_responsive_(context.now) {}

bool SlotSupply::want(Pages slots) { return std::exchange(wanted_, slots) != slots; }

void SlotSupply::reserve(Pages total) { reserved_ = total; }

void SlotSupply::take(std::span<Slot> slots) {
  if (slots.empty()) return;
  allocator_.begin_run();
  for (Slot& slot : slots) slot = allocator_.take();
  note_taken(Pages{slots.size()});
}

std::size_t SlotSupply::take_with_tags(std::span<Slot> slots, Bytes line,
                                       std::vector<Slot>& tag_slots) {
  largest_group_ = std::max(largest_group_, Pages{pages_for_each_tag_page(line)});
  allocator_.begin_run();
  const std::size_t count = allocator_.take_with_tags(slots, line, tag_slots);
  if (count > 0) note_taken(Pages{count + tag_slots.size()});
  return count;
}

void SlotSupply::note_taken(Pages slots) {
  recent_ += slots;
  active_ = put_since_tick_ = true;
}

std::size_t SlotSupply::copies_possible() const {
  std::size_t overflow = pool_ == Pool::reserved ? nodes_.responsive_count(Pool::common) : 0;
  // Nobody has insisted on a second copy, so ordinary jobs must not shut these out by filling up.
  if (overflow > 0 && context_.options.replicas == kAutoReplicas) {
    overflow = std::min(overflow, nodes_.candidates_with_room(Pool::common).size());
  }
  return std::clamp<std::size_t>(nodes_.responsive_count(pool_) + overflow, 1,
                                 nodes_.replicas(pool_));
}

Pages SlotSupply::free_target() const {
  const Pages for_reserve = reserved_.beyond(slabs_.used());
  if (!active_) return for_reserve;
  // The share of what is used keeps the holes in old slabs from being the only free slots.
  const Pages ahead = std::min(recent_ + slabs_.used() / 32, slabs_.slab_pages() * kMostAhead);
  return std::max(for_reserve, wanted_ + ahead + scraps());
}

bool SlotSupply::is_short() const {
  return slabs_.free(pool_) + slabs_.slab_pages() * incoming_ < free_target() ||
         (active_ && slabs_.writable_count(pool_) + incoming_ < lanes_);
}

bool SlotSupply::nodes_have_room() const {
  std::set<std::uint64_t> identities;
  bool in_own_pool = false;
  for (const Candidate& candidate : nodes_.candidates_with_room(pool_)) {
    identities.insert(candidate.identity);
    in_own_pool = in_own_pool || !candidate.overflow;
  }
  return in_own_pool && identities.size() >= copies_possible();
}

std::string SlotSupply::why_no_room() const {
  if (tables_full_ && slabs_.free(pool_) < kChunkPages) return "the state directory is full";
  if (nodes_.responsive_count(pool_) > 0 && slabs_.free(pool_) > Pages{}) return {};
  if (incoming_ > 0 || nodes_have_room()) return {};
  if (nodes_.candidates_with_room(pool_).empty()) return nodes_.why_no_room();
  return fmt::format("each page needs {} nodes with room, and {}", copies_possible(),
                     nodes_.why_no_room());
}

bool SlotSupply::may_add_slab() const {
  const bool more_replicas_soon = nodes_.starting() && copies_possible() < nodes_.replicas(pool_);
  return incoming_ < kMostAhead && !more_replicas_soon && nodes_have_room();
}

bool SlotSupply::add_slab() {
  if (!may_add_slab()) return false;
  Result<Slab*> slab = slabs_.create(pool_);
  if (!slab.ok() && !tables_full_) {
    log::warning("cannot grow the tables in {}: {}; no more slabs are leased",
                 context_.options.state_dir.string(), describe(slab.status()));
  }
  tables_full_ = !slab.ok();
  if (tables_full_) return false;
  for (std::size_t copies = copies_possible(); copies > 0; --copies) {
    leases_.add_copy(**slab, nodes_.candidates_with_room(pool_), {});
  }
  ++incoming_;
  return true;
}

void SlotSupply::update_demand() {
  const Instant now = context_.now;
  if (std::exchange(put_since_tick_, false)) demand_ends_ = now + kDemandLasts;
  active_ = wanted_ > Pages{} || now < demand_ends_;
  if (const auto halvings = (now - last_halved_) / kHalfLife; halvings > 0) {
    recent_.count >>= std::min<std::int64_t>(halvings, 63);
    last_halved_ = now;
  }
  const std::size_t replicas = nodes_.replicas(pool_);
  lanes_ = std::clamp<std::size_t>((nodes_.responsive_count(pool_) + replicas - 1) / replicas, 1,
                                   SlotAllocator::kMostLanes);
  allocator_.set_lanes(lanes_);
}

Instant SlotSupply::update_full() {
  if (nodes_.responsive_count(pool_) > 0) {
    last_responsive_ = context_.now;
    full_ = incoming_ == 0 && (tables_full_ || !nodes_have_room());
    return Instant::max();
  }
  if (pool_ == Pool::reserved) {
    // Its jobs need not wait for an outage to end.
    full_ = !nodes_.starting();
    return Instant::max();
  }
  const auto may_return = [](const Node* node) {
    return !node->draining() && (!node->usable() || node->pool() == Pool::common);
  };
  const bool hope = nodes_.all().empty() || std::ranges::any_of(nodes_.all(), may_return);
  const Instant hope_ends = last_responsive_ + context_.options.outage_limit;
  full_ = !hope || context_.now >= hope_ends;
  return full_ ? Instant::max() : hope_ends;
}

void SlotSupply::watch_reservation() {
  const Pages leased = slabs_.used() + slabs_.free(pool_);
  met_ = leased >= reserved_ ? reserved_ : std::min(met_, reserved_);
  if (!full_ || leased >= met_) return;
  log::warning("{} that jobs had reserved has gone with a node, and the others are full",
               format_size(to_bytes(met_ - leased)));
  met_ = {};
}

bool SlotSupply::has_surplus() const {
  return slabs_.free(pool_) >= free_target() + slabs_.slab_pages() &&
         (!active_ || slabs_.writable_count(pool_) > lanes_);
}

Instant SlotSupply::return_surplus() {
  if (!has_surplus()) {
    surplus_since_.reset();
    return Instant::max();
  }
  const Instant due = surplus_since_.value_or(context_.now) + kSurplusLasts;
  surplus_since_ = due - kSurplusLasts;
  if (context_.now < due) return due;
  for (Slab& slab : slabs_.all()) {
    if (slab.writable && slab.used == 0 && !leases_.any_for(slab) && has_surplus()) {
      leases_.give_back(slab);
    }
  }
  // What is left is scattered. A slab that empties brings another tick.
  surplus_since_.reset();
  return Instant::max();
}

Instant SlotSupply::tick() {
  update_demand();
  incoming_ = leases_.awaiting_new_slabs(pool_);
  while (is_short() && add_slab()) {
  }
  stalled_ = tables_full_ || !may_add_slab();
  const Instant hope_ends = update_full();
  watch_reservation();
  return std::min(
      {hope_ends, return_surplus(), context_.now < demand_ends_ ? demand_ends_ : Instant::max()});
}

}  // namespace far::store
