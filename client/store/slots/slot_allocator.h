#pragma once

#include <array>
#include <cstdint>

#include "client/store/slots/slab_table.h"

namespace far::store {

/// Hands out slots next-fit, so that pages evicted together stay adjacent. It fills several slabs
/// in turn, a stripe at a time, so that even a small heap spreads over the nodes.
class SlotAllocator {
 public:
  static constexpr std::size_t kMostLanes = 8;

  SlotAllocator(SlabTable& slabs, Pool pool) : slabs_(slabs), pool_(pool) {}

  void set_lanes(std::size_t count) { lane_count_ = count; }
  /// The slots taken until the next call belong together.
  void begin_run();
  /// The slot has one reference. When no writable slab has room, it comes from a slab that has yet
  /// to find a node, and its page waits in the write buffer until then.
  Slot take();
  /// Fills as many of `slots` as one writable slab has room for, together with the `tag_slots` that
  /// they need, and returns how many. Unless that is all, they fill their tag pages exactly.
  std::size_t take_with_tags(std::span<Slot> slots, Bytes line, std::vector<Slot>& tag_slots);

 private:
  struct Lane {
    SlabIndex slab = 0;
    std::uint32_t offset = 0;
  };

  bool is_in_another_lane(SlabIndex slab) const;
  template <typename Test>
  Slab* find_slab(Test suits);
  /// Counts no further than `enough`.
  Pages room_in_lane(Pages enough) const;
  Slab* find_writable_slab(Pages least);
  Slab& choose_slab();

  SlabTable& slabs_;
  Pool pool_;
  std::array<Lane, kMostLanes> lanes_{};
  std::size_t lane_count_ = 1;
  std::size_t current_ = 0;
  Pages stripe_;
  SlabIndex last_chosen_ = 0;
};

}  // namespace far::store
