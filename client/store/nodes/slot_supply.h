#pragma once

#include <optional>

#include "client/store/nodes/leases.h"
#include "client/store/slots/slot_allocator.h"

namespace far::store {

/// The slots of one pool. Leases slabs ahead of need, and returns those that stay empty.
class SlotSupply {
 public:
  SlotSupply(NodeContext& context, NodeSet& nodes, Leases& leases, Pool pool);

  /// Returns whether that is a change.
  bool want(Pages slots);
  void reserve(Pages total);
  Pages reserved() const { return reserved_; }
  /// Free slots. While more can be leased, it leaves out those that may have no room for tags.
  Pages offered() const { return slabs_.free(pool_).beyond(full_ ? Pages{} : scraps()); }
  /// Each gets one reference.
  void take(std::span<Slot> slots);
  /// As SlotAllocator::take_with_tags().
  std::size_t take_with_tags(std::span<Slot> slots, Bytes line, std::vector<Slot>& tag_slots);
  bool full() const { return full_; }
  /// Unlike full(), it does not wait out an outage. Empty if a page can be taken.
  std::string why_no_room() const;
  /// How many copies a new slab gets: fewer than asked for while there are too few nodes.
  std::size_t copies_possible() const;

  /// Whether tick() would ask for a slab.
  bool needs_tick() const { return !stalled_ && is_short(); }
  /// Returns when it is next due.
  Instant tick();

 private:
  static constexpr std::size_t kMostAhead = 8;

  /// A slab's last few slots may be too few for a tag page and the pages that share it.
  Pages scraps() const { return largest_group_ * slabs_.writable_count(pool_); }
  void note_taken(Pages slots);
  Pages free_target() const;
  bool is_short() const;
  bool nodes_have_room() const;
  bool may_add_slab() const;
  bool add_slab();
  void update_demand();
  Instant update_full();
  void watch_reservation();
  bool has_surplus() const;
  Instant return_surplus();

  NodeContext& context_;
  SlabTable& slabs_;
  NodeSet& nodes_;
  Leases& leases_;
  Pool pool_;
  SlotAllocator allocator_;
  Pages wanted_;
  Pages reserved_;
  /// The most pages that could have shared a tag page so far.
  Pages largest_group_;
  /// Pages put lately. It halves every few hundredths of a second.
  Pages recent_;
  Instant last_halved_;
  /// Slots are wanted, or pages have been put lately.
  bool active_ = false;
  bool put_since_tick_ = false;
  Instant demand_ends_;
  Instant last_responsive_;
  std::optional<Instant> surplus_since_;
  std::size_t lanes_ = 1;
  std::size_t incoming_ = 0;
  /// No slab can be asked for until something changes.
  bool stalled_ = false;
  bool tables_full_ = false;
  bool full_ = false;
  /// The reservation, as it was when last leased in full; nothing once its lack is reported.
  Pages met_;
};

}  // namespace far::store
