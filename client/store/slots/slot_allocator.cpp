#include "client/store/slots/slot_allocator.h"

#include <algorithm>

#include "base/error.h"

namespace far::store {

void SlotAllocator::begin_run() {
  if (stripe_ >= kChunkPages) {
    stripe_ = {};
    current_ = (current_ + 1) % lane_count_;
    if (is_in_another_lane(lanes_[current_].slab)) lanes_[current_] = {};
  }
  Lane& lane = lanes_[current_];
  if (lane.slab != 0 && (!slabs_[lane.slab].writable || slabs_[lane.slab].pool != pool_)) lane = {};
}

Slot SlotAllocator::take() {
  Lane& lane = lanes_[current_];
  while (true) {
    if (lane.slab == 0) lane = {.slab = choose_slab().index};
    const Slab& slab = slabs_[lane.slab];
    const auto found = std::find(slab.references.begin() + lane.offset, slab.references.end(), 0);
    if (found == slab.references.end()) {
      lane = {};
      continue;
    }
    lane.offset = static_cast<std::uint32_t>(found - slab.references.begin());
    const Slot slot = slabs_.slot_at(slab, lane.offset++);
    slabs_.claim(slot);
    stripe_ += Pages{1};
    return slot;
  }
}

std::size_t SlotAllocator::take_with_tags(std::span<Slot> slots, Bytes line,
                                          std::vector<Slot>& tag_slots) {
  const Pages all{slots.size()};
  const Pages group{pages_for_each_tag_page(line)};
  const Pages wanted = all + PageStore::room_for_tags(all, line);
  const Pages least = std::min(all, group) + Pages{1};
  if (room_in_lane(least) < least) {
    const Slab* slab = find_writable_slab(least);
    if (slab == nullptr) return 0;
    lanes_[current_] = {.slab = slab->index};
  }
  const Pages room = room_in_lane(wanted);
  const Pages count = room == wanted ? all : group * (room.count / (group.count + 1));
  tag_slots.resize(PageStore::room_for_tags(count, line).count);
  for (Slot& slot : slots.first(count.count)) slot = take();
  for (Slot& slot : tag_slots) slot = take();
  return count.count;
}

Pages SlotAllocator::room_in_lane(Pages enough) const {
  const Lane& lane = lanes_[current_];
  const std::vector<std::uint8_t>& references = slabs_[lane.slab].references;
  Pages room;
  for (std::size_t offset = lane.offset; offset < references.size() && room < enough; ++offset) {
    if (references[offset] == 0) room += Pages{1};
  }
  return room;
}

bool SlotAllocator::is_in_another_lane(SlabIndex slab) const {
  for (std::size_t lane = 0; lane < lane_count_; ++lane) {
    if (lane != current_ && lanes_[lane].slab == slab) return true;
  }
  return false;
}

template <typename Test>
Slab* SlotAllocator::find_slab(Test suits) {
  const std::size_t count = slabs_.all().size();
  for (std::size_t step = 1; step <= count; ++step) {
    Slab& slab = slabs_[static_cast<SlabIndex>((last_chosen_ + step) % count)];
    if (slab.pool == pool_ && !slab.is_borrowed && slab.used < slab.references.size() &&
        suits(slab)) {
      last_chosen_ = slab.index;
      return &slab;
    }
  }
  return nullptr;
}

Slab* SlotAllocator::find_writable_slab(Pages least) {
  const auto room = [&](const Slab& slab) {
    const Pages free = slabs_.slab_pages() - Pages{slab.used};
    return slab.writable && free >= least ? free : Pages{};
  };
  // Slabs that are fuller than the average have mostly scattered holes.
  const auto roomy = [&](const Slab& slab) {
    return room(slab) > Pages{} &&
           room(slab) * slabs_.writable_count(pool_) >= slabs_.free(pool_) &&
           !is_in_another_lane(slab.index);
  };
  Slab* chosen = find_slab([&](const Slab& slab) { return !slab.in_files && roomy(slab); });
  if (chosen == nullptr)
    chosen = find_slab(
        [&](const Slab& slab) { return !slab.in_files && room(slab) > slabs_.slab_pages() / 16; });
  if (chosen == nullptr) chosen = find_slab(roomy);
  if (chosen == nullptr) chosen = find_slab([&](const Slab& slab) { return room(slab) > Pages{}; });
  return chosen;
}

Slab& SlotAllocator::choose_slab() {
  Slab* chosen = find_writable_slab(Pages{1});
  if (chosen == nullptr) chosen = find_slab([](const Slab&) { return true; });
  // These slots were once offered, or kept spare, so the tables have room for them already.
  if (chosen == nullptr)
    chosen = require(slabs_.create_from_spare(pool_), "add a slab to the store's tables");
  if (!chosen->writable) slabs_.touch(*chosen);
  return *chosen;
}

}  // namespace far::store
