#include "client/store/slots/slab_table.h"

namespace far::store {

SlabTable::SlabTable(State& state, PageCodec& codec)
    : state_(state),
      codec_(codec),
      shift_(static_cast<unsigned>(std::countr_zero(state.slab_pages().count))),
      offset_mask_(static_cast<std::uint32_t>(state.slab_pages().count - 1)) {
  for (SlabIndex index = 0; index < state.slab_count(); ++index) load(index);
}

void SlabTable::load(SlabIndex index) {
  Slab& slab = slabs_.emplace_back(Slab{.index = index, .record = &state_.slab(index)});
  if (!slab.live()) {
    if (index != 0) unused_.push_back(index);
    return;
  }
  slab.references.resize(slab_pages().count);
  slab.is_borrowed = slab.record->origin_check != 0;
  for (CopyIndex copy = 0; copy < CopyIndex{kMostCopies}; ++copy) {
    if (slab.copy(copy).state == CopyState::absent) continue;
    slab.copies.add(copy);
    if (slab.copy(copy).state == CopyState::complete) slab.complete.add(copy);
    ++copies_on_[slab.copy(copy).node];
  }
  touch(slab);
}

void SlabTable::claim(Slot slot) {
  // Not when the slot is freed: a restart frees slots unseen, and may retain one that it released.
  if (link(slot).tag_slot != Slot::none) state_.publish_link(slot, {});
  add_reference(slot);
}

void SlabTable::retain(Slot slot) {
  while (slot != Slot::none && add_reference(slot)) slot = link(slot).tag_slot;
}

void SlabTable::release(Slot slot) {
  while (slot != Slot::none && remove_reference(slot)) slot = link(slot).tag_slot;
}

void SlabTable::set_link(Slot slot, TagLink link) {
  retain(link.tag_slot);
  state_.publish_link(slot, link);
}

bool SlabTable::add_reference(Slot slot) {
  Slab& slab = slab_of(slot);
  std::uint8_t& references = slab.references[offset_of(slot)];
  if (references == kMostReferences) {
    ++excess_[slot];
  } else if (references++ == 0) {
    ++slab.used;
    if (!slab.is_borrowed) used_ += Pages{1};
    if (slab.writable) offer_of(slab).free -= Pages{1};
  }
  return references == 1;
}

bool SlabTable::remove_reference(Slot slot) {
  Slab& slab = slab_of(slot);
  std::uint8_t& references = slab.references[offset_of(slot)];
  if (references == kMostReferences && excess_.contains(slot)) {
    if (--excess_[slot] == 0) excess_.erase(slot);
  } else if (--references == 0) {
    if (!slab.is_borrowed) used_ -= Pages{1};
    if (slab.writable) offer_of(slab).free += Pages{1};
    if (--slab.used == 0) touch(slab);
  }
  return references == 0;
}

Status SlabTable::grow_unused(std::size_t count) {
  while (unused_.size() < count) {
    if (const Status status = state_.add_slab(); !status.ok()) return status;
    load(state_.slab_count() - 1);
  }
  return {};
}

Status SlabTable::keep_spare(Pages slots) {
  spare_ = slots.count / slab_pages().count + 1;
  return grow_unused(spare_);
}

Result<Slab*> SlabTable::create(Pool pool, const Origin* origin) {
  if (const Status status = grow_unused(spare_ + 1); !status.ok()) return status;
  return create_from_spare(pool, origin);
}

Result<Slab*> SlabTable::create_from_spare(Pool pool, const Origin* origin) {
  if (const Status status = grow_unused(1); !status.ok()) return status;
  Slab& slab = slabs_[unused_.back()];
  unused_.pop_back();
  slab.references.resize(slab_pages().count);
  slab.pool = pool;
  slab.is_borrowed = origin != nullptr;
  State::publish_slab(*slab.record, origin);
  touch(slab);
  return &slab;
}

void SlabTable::remove(Slab& slab) {
  set_writable(slab, false);
  slab.record->live = 0;
  order_stores();
  slab.record->origin.secret = {};
  slab.is_borrowed = false;
  slab.references = std::vector<std::uint8_t>();
  slab.reads = {};
  unused_.push_back(slab.index);
}

void SlabTable::set_writable(Slab& slab, bool writable) {
  if (slab.writable == writable) return;
  slab.writable = writable;
  const Pages room = slab_pages() - Pages{slab.used};
  Offer& offer = offer_of(slab);
  offer.free = writable ? offer.free + room : offer.free - room;
  offer.slabs = writable ? offer.slabs + 1 : offer.slabs - 1;
}

void SlabTable::set_pool(Slab& slab, Pool pool) {
  const bool writable = slab.writable;
  set_writable(slab, false);
  slab.pool = pool;
  set_writable(slab, writable);
}

void SlabTable::add_copy(Slab& slab, NodeIndex node, const transport::SlabKey& key, bool rdma) {
  const bool is_complete = slab.used == 0 || slab.is_borrowed;
  CopyIndex copy = 0;
  while (slab.copies.has(copy)) ++copy;
  State::publish_copy(slab.record->copies.at(copy),
                      {.key = key,
                       .node = node,
                       .has_rdma_key = static_cast<std::uint8_t>(rdma),
                       .state = is_complete ? CopyState::complete : CopyState::partial});
  slab.copies.add(copy);
  if (is_complete) slab.complete.add(copy);
  ++copies_on_[node];
  ++slab.generation;
  touch(slab);
}

void SlabTable::set_rdma_key(Slab& slab, CopyIndex copy, const transport::SlabKey& key) {
  CopyRecord& record = slab.record->copies[copy];
  record.key.address = key.address;
  record.key.remote_key = key.remote_key;
  order_stores();
  record.has_rdma_key = 1;
}

void SlabTable::drop_copy(Slab& slab, CopyIndex copy) {
  slab.record->copies[copy].state = CopyState::absent;
  order_stores();
  for (CopySet* set :
       {&slab.copies, &slab.complete, &slab.filling, &slab.replaced, &slab.leaving}) {
    set->remove(copy);
  }
  --copies_on_[slab.copy(copy).node];
  ++slab.generation;
  touch(slab);
}

void SlabTable::spoil(Slab& slab, CopyIndex copy) {
  if (!slab.complete.has(copy) && !slab.filling.has(copy)) return;
  slab.record->copies[copy].state = CopyState::partial;
  order_stores();
  slab.complete.remove(copy);
  slab.filling.remove(copy);
  touch(slab);
}

void SlabTable::finish_filling(Slab& slab) {
  for (const CopyIndex copy : slab.filling) {
    slab.record->copies[copy].state = CopyState::complete;
    slab.complete.add(copy);
  }
  slab.filling = {};
  ++slab.generation;
  touch(slab);
}

void SlabTable::end_request(Slab& slab, CopyIndex copy) {
  if (--slab.in_flight[copy] == 0 && slab.leaving.has(copy)) touch(slab);
}

void SlabTable::touch(Slab& slab) {
  if (!std::exchange(slab.touched, true)) touched_.push_back(slab.index);
}

Slab* SlabTable::next_touched() {
  if (touched_.empty()) return nullptr;
  Slab& slab = slabs_[touched_.back()];
  touched_.pop_back();
  slab.touched = false;
  return &slab;
}

void append_page(std::vector<transport::Extent>& extents, const transport::SlabKey& key,
                 std::uint32_t offset, std::byte* local) {
  if (!extents.empty()) {
    transport::Extent& last = extents.back();
    if (last.slab.id == key.id && last.offset + last.size == Pages{offset} &&
        last.local + to_bytes(last.size).count == local) {
      last.size += Pages{1};
      return;
    }
  }
  extents.push_back({.slab = key, .offset = Pages{offset}, .size = Pages{1}, .local = local});
}

}  // namespace far::store
