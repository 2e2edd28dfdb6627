#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/clock.h"
#include "base/digest.h"
#include "base/units.h"
#include "client/store/movers.h"
#include "policies/fairness.h"

namespace far {

/// One page's place on the nodes. Its content never changes while anyone holds a reference.
enum class Slot : std::uint32_t { none = 0 };

struct SlotRun {
  Slot operator[](Pages offset) const {
    return static_cast<Slot>(static_cast<std::uint32_t>(first) + offset.count);
  }

  Slot first = Slot::none;
  Pages size;
};

enum class Urgency : std::uint8_t { demand, prefetch };

/// Who may come to read a page.
enum class Audience : std::uint8_t { host, nodes_too };

struct FetchResult {
  std::uint32_t tag = 0;
  /// False if some page has no good copy left. The store has logged the cause.
  bool ok = false;
  /// The one that last had its pages in hand.
  Mover mover = Mover::none;
};

/// One short line of a slot.
struct LineRead {
  Slot slot = Slot::none;
  /// In bytes, and a multiple of the line's size.
  std::uint16_t offset = 0;
  /// The result: where its checked bytes are. Null means that only fetch() can get them.
  std::byte* bytes = nullptr;
};

/// Where evicted pages live. One worker owns each instance, so no call locks, and none blocks.
/// A job's `priority` decides which nodes its pages may go to.
class PageStore {
 public:
  /// The caller keeps no more fetches than this in flight.
  static constexpr std::size_t kMostFetches = 1024;
  static constexpr std::size_t kMostLines = 512;
  /// For one fetch of them, with their tags.
  static constexpr Bytes kMostLineBytes = kib(128) - Bytes{1};
  /// What lets a short line be checked by itself. Tags take slots of their own.
  static constexpr Bytes kLineTag{16};
  /// The store gives out no slot from this number on.
  static constexpr std::uint32_t kSlotLimit = 0xf000'0000;

  /// The most slots, and buffers, that put() takes for the tags of so many pages.
  static constexpr Pages room_for_tags(Pages pages, Bytes line) {
    return line == Bytes{} ? Pages{} : to_pages(kLineTag * (to_bytes(pages).count / line.count));
  }

  virtual ~PageStore() = default;

  /// Slots that are leased and free. Besides put(), a node's failure or the return of an empty slab
  /// lowers it; put() still accepts slots that were offered before.
  virtual Pages free_slots(Priority priority = {}) const = 0;
  /// Whether put() will take pages beyond those, to wait in the buffer until a node has room.
  virtual bool takes_unpromised(Priority /*priority*/) { return false; }
  /// Pages that put() can buffer now. It recovers as nodes acknowledge writes.
  virtual Pages free_buffers(Priority priority = {}) const = 0;
  /// Asks for slabs until `slots` are free for every priority up to this one. Nothing is leased
  /// before the first call.
  virtual void want_free_slots(Pages slots, Priority priority = {}) = 0;
  /// True while no node will lease more, so that waiting for slots would not help.
  virtual bool full(Priority priority = {}) const = 0;

  /// One that was never given out before, or KeyId::secret if none is left.
  virtual KeyId new_key() = 0;
  /// Valid until the next call.
  virtual const DigestKey& key(KeyId id) = 0;
  /// Of the slot's content, if a good copy of it is known to exist. Otherwise zeros.
  virtual Digest digest(Slot slot) const = 0;
  /// Whether the page has that digest.
  virtual bool holds(Slot slot, const std::byte* page) = 0;
  /// Copies the pages and gives each a new slot with one reference, adjacent where it can. From
  /// here on they can be fetched, and survive the daemon's death. Needs free slots and buffers.
  /// Each page is read once, so a program that writes to it meanwhile harms only itself.
  /// With a `line` under a page, it also stores their tags, where it has room_for_tags().
  virtual void put(std::span<const std::byte* const> pages, std::span<Slot> slots,
                   Priority priority = {}, KeyId key = KeyId::secret, Bytes line = {},
                   Audience audience = Audience::host) = 0;
  /// Whether retain() may be given this number, which recovery read from a table.
  virtual bool is_valid(Slot slot) const = 0;
  /// Whether it is a shared region's, and so takes no room of this host's.
  virtual bool is_borrowed(Slot /*slot*/) const { return false; }
  virtual void retain(Slot slot) = 0;
  virtual void release(Slot slot) = 0;

  /// Memory that fetches may fill. Remove it only when none targets it. add_memory throws Error.
  virtual void add_memory(std::span<std::byte> memory) = 0;
  virtual void remove_memory(std::span<std::byte> memory) = 0;
  /// Reads up to a chunk of slots into consecutive pages at `target`, and checks their digests.
  /// Exactly one result follows, and `target` is never written after it. The caller may release
  /// the slots at once. `tag` is below kMostFetches, and is not reused while in flight.
  virtual void fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
                     Urgency urgency) = 0;
  /// Reads up to kMostLines lines of one size, each from one copy, and waits for no node that is
  /// out. `target` has room for them with their tags. Exactly one result follows, as for fetch().
  /// Until then `lines` must stay in place, and the caller must hold their slots.
  virtual void fetch_lines(std::uint32_t tag, std::span<LineRead> lines, Bytes line,
                           std::byte* target, Urgency urgency) = 0;
  /// Sends what is queued, makes progress, and returns how many `results` it filled.
  virtual std::size_t poll(Instant now, std::span<FetchResult> results) = 0;

  /// Others may post to them too. poll() finishes their chores.
  virtual Movers& movers() = 0;

  /// "tcp", "rdma", or "rdma+tcp" where nodes differ.
  virtual std::string_view transport() const = 0;
};

}  // namespace far
