#pragma once

#include <bit>
#include <cstdint>
#include <deque>
#include <limits>
#include <unordered_map>
#include <vector>

#include "client/store/slots/page_codec.h"

namespace far::store {

/// Whom a node or a slab is for: every job, or only those of high priority.
enum class Pool : std::uint8_t { common, reserved };

/// A place in a slab's list of copies.
using CopyIndex = std::uint8_t;

/// Some of one slab's copies.
class CopySet {
 public:
  struct Iterator {
    unsigned bits;
    CopyIndex operator*() const { return static_cast<CopyIndex>(std::countr_zero(bits)); }
    void operator++() { bits &= bits - 1; }
    bool operator==(const Iterator&) const = default;
  };

  CopySet() = default;
  Iterator begin() const { return {bits_}; }
  static Iterator end() { return {0}; }
  bool empty() const { return bits_ == 0; }
  std::size_t size() const { return static_cast<std::size_t>(std::popcount(bits_)); }
  bool has(CopyIndex copy) const { return (bits_ >> copy & 1U) != 0; }
  void add(CopyIndex copy) { bits_ |= 1U << copy; }
  void remove(CopyIndex copy) { bits_ &= ~(1U << copy); }
  CopySet operator&(CopySet other) const { return CopySet(bits_ & other.bits_); }
  CopySet operator-(CopySet other) const { return CopySet(bits_ & ~unsigned{other.bits_}); }

 private:
  static_assert(kMostCopies <= 8);
  explicit CopySet(unsigned bits) : bits_(static_cast<std::uint8_t>(bits)) {}

  std::uint8_t bits_ = 0;
};

/// A run of slots, and the leases that hold copies of it.
struct Slab {
  SlabIndex index = 0;
  SlabRecord* record = nullptr;
  std::vector<std::uint8_t> references;
  /// Slots with a reference, and those of them whose pages are in the write buffer.
  std::uint32_t used = 0;
  std::uint32_t buffered = 0;
  /// Pages fetched in this epoch.
  Pages reads;
  /// Changes whenever a copy comes, goes or is completed.
  std::uint16_t generation = 0;
  /// Whether its free slots are on offer.
  bool writable = false;
  /// Reserved while it has a copy on a node of that pool.
  Pool pool = Pool::common;
  /// No copy is in RAM.
  bool in_files = false;
  bool touched = false;
  /// Its pages are a shared region's. It is never writable, and its copies are loans.
  bool is_borrowed = false;
  bool awaits_loan = false;
  CopySet copies;
  CopySet complete;
  /// Being rebuilt, and have missed no write since that began.
  CopySet filling;
  /// To be dropped once others have taken their place.
  CopySet replaced;
  /// To be dropped once no request to them is in flight.
  CopySet leaving;
  std::array<std::uint32_t, kMostCopies> in_flight{};

  bool live() const { return record->live != 0; }
  const CopyRecord& copy(CopyIndex which) const { return record->copies[which]; }
};

/// Every slab and slot. Reads and writes in flight hold references too, so a slot with none is
/// safe to use again. A slot that is in use holds one on the slot of its tags.
class SlabTable {
 public:
  SlabTable(State& state, PageCodec& codec);

  Pages slab_pages() const { return Pages{offset_mask_ + 1ULL}; }
  Bytes slab_size() const { return to_bytes(slab_pages()); }
  std::deque<Slab>& all() { return slabs_; }
  const std::deque<Slab>& all() const { return slabs_; }
  Slab& operator[](SlabIndex index) { return slabs_[index]; }
  Slab& slab_of(Slot slot) { return slabs_[index_of(slot)]; }
  const Slab& slab_of(Slot slot) const { return slabs_[index_of(slot)]; }
  SlabIndex index_of(Slot slot) const { return static_cast<std::uint32_t>(slot) >> shift_; }
  std::uint32_t offset_of(Slot slot) const {
    return static_cast<std::uint32_t>(slot) & offset_mask_;
  }
  Slot slot_at(const Slab& slab, std::uint32_t offset) const {
    return Slot{slab.index << shift_ | offset};
  }
  bool is_valid(Slot slot) const { return index_of(slot) < slabs_.size() && slab_of(slot).live(); }

  /// In slabs of its own.
  Pages used() const { return used_; }
  /// In writable slabs.
  Pages free(Pool pool) const { return offers_[static_cast<std::size_t>(pool)].free; }
  std::size_t writable_count(Pool pool) const {
    return offers_[static_cast<std::size_t>(pool)].slabs;
  }
  std::size_t copies_on(NodeIndex node) const { return copies_on_[node]; }

  /// Gives a free slot its first reference, for new content.
  void claim(Slot slot);
  void retain(Slot slot);
  void release(Slot slot);
  bool has_one_reference(Slot slot) const { return slab_of(slot).references[offset_of(slot)] == 1; }

  TagLink link(Slot slot) const { return state_.has_links() ? state_.link(slot) : TagLink{}; }
  /// The slot must be in use, and have none yet.
  void set_link(Slot slot, TagLink link);

  Digest& digest(Slot slot) const { return state_.digest(slot); }
  PageCodec& codec() const { return codec_; }
  /// A slot with no good copy has its digest erased, so that nothing ever matches it.
  void mark_lost(Slot slot) const { digest(slot) = {}; }
  bool is_lost(Slot slot) const { return digest(slot) == Digest{}; }

  /// A slab with no copies yet. Fails when the state directory is full.
  Result<Slab*> create(Pool pool, const Origin* origin = nullptr);
  /// From now on, create() leaves records for so many slots to create_from_spare().
  Status keep_spare(Pages slots);
  Result<Slab*> create_from_spare(Pool pool, const Origin* origin = nullptr);
  /// It must have no copies and no references.
  void remove(Slab& slab);
  void set_writable(Slab& slab, bool writable);
  void set_pool(Slab& slab, Pool pool);
  /// There must be room for it.
  void add_copy(Slab& slab, NodeIndex node, const transport::SlabKey& key, bool rdma);
  static void set_rdma_key(Slab& slab, CopyIndex copy, const transport::SlabKey& key);
  static void forget_rdma_key(const Slab& slab, CopyIndex copy) {
    slab.record->copies[copy].has_rdma_key = 0;
  }
  void drop_copy(Slab& slab, CopyIndex copy);
  /// The copy has missed a write, or holds a wrong page.
  void spoil(Slab& slab, CopyIndex copy);
  void finish_filling(Slab& slab);
  /// A request that counted in `in_flight` has ended.
  void end_request(Slab& slab, CopyIndex copy);

  /// Notes that the slab's copies need another look.
  void touch(Slab& slab);
  bool any_touched() const { return !touched_.empty(); }
  Slab* next_touched();

 private:
  /// References beyond this are counted in `excess_`.
  static constexpr std::uint8_t kMostReferences = std::numeric_limits<std::uint8_t>::max();

  /// The writable slabs of one pool.
  struct Offer {
    Pages free;
    std::size_t slabs = 0;
  };

  Status grow_unused(std::size_t count);
  void load(SlabIndex index);
  // Each returns whether that was the slot's only reference.
  bool add_reference(Slot slot);
  bool remove_reference(Slot slot);
  Offer& offer_of(const Slab& slab) { return offers_[static_cast<std::size_t>(slab.pool)]; }

  State& state_;
  PageCodec& codec_;
  unsigned shift_;
  std::uint32_t offset_mask_;
  std::deque<Slab> slabs_;
  std::vector<SlabIndex> unused_;
  std::size_t spare_ = 0;
  std::vector<SlabIndex> touched_;
  std::unordered_map<Slot, std::uint64_t> excess_;
  std::array<std::size_t, kMostNodes> copies_on_{};
  Pages used_;
  std::array<Offer, 2> offers_{};
};

/// Adds one page to a request, as part of the last extent where it continues that.
void append_page(std::vector<transport::Extent>& extents, const transport::SlabKey& key,
                 std::uint32_t offset, std::byte* local);

}  // namespace far::store
