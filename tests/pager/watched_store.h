#pragma once

#include <functional>
#include <unordered_map>

#include "base/error.h"
#include "client/store/page_store.h"

namespace far::testing {

/// Called before and after whatever the pager asks of the kernel or the store. Other threads may
/// run in it, and it may throw Killed.
using Interlude = std::function<void()>;

/// Holds the pager to the store's contract, and lets a kill fall between its table updates.
class WatchedStore final : public PageStore {
 public:
  WatchedStore(PageStore& store, Interlude& interlude) : store_(store), interlude_(interlude) {}

  Pages free_slots(Priority priority) const override { return store_.free_slots(priority); }
  Pages free_buffers(Priority priority) const override { return store_.free_buffers(priority); }
  void want_free_slots(Pages slots, Priority priority) override {
    store_.want_free_slots(slots, priority);
  }
  bool full(Priority priority) const override { return store_.full(priority); }
  KeyId new_key() override { return store_.new_key(); }
  const DigestKey& key(KeyId id) override {
    if (id == KeyId::secret) throw Error("the pager asked for the key that no program may know");
    return store_.key(id);
  }
  Digest digest(Slot slot) const override { return store_.digest(held(slot)); }
  bool holds(Slot slot, const std::byte* page) override { return store_.holds(held(slot), page); }
  void put(std::span<const std::byte* const> pages, std::span<Slot> slots, Priority priority,
           KeyId key, Bytes line, Audience audience) override {
    interlude_();
    store_.put(pages, slots, priority, key, line, audience);
    for (const Slot slot : slots) {
      if (++references[slot] != 1) throw Error("the store gave out a slot that is in use");
    }
    interlude_();
  }
  bool is_valid(Slot slot) const override { return store_.is_valid(slot); }
  void retain(Slot slot) override {
    if (!recovering) interlude_();
    ++references[recovering ? slot : held(slot)];
    store_.retain(slot);
  }
  void release(Slot slot) override {
    if (--references[held(slot)] == 0) references.erase(slot);
    store_.release(slot);
    interlude_();
  }
  void add_memory(std::span<std::byte> memory) override { store_.add_memory(registered_ = memory); }
  void remove_memory(std::span<std::byte> memory) override { store_.remove_memory(memory); }
  void fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
             Urgency urgency) override {
    for (const Slot slot : slots) held(slot);
    store_.fetch(tag, slots, target, urgency);
  }
  void fetch_lines(std::uint32_t tag, std::span<LineRead> lines, Bytes line, std::byte* target,
                   Urgency urgency) override {
    for (const LineRead& read : lines) held(read.slot);
    store_.fetch_lines(tag, lines, line, target, urgency);
  }
  std::size_t poll(Instant now, std::span<FetchResult> results) override {
    return store_.poll(now, results);
  }
  Movers& movers() override { return store_.movers(); }
  std::string_view transport() const override { return store_.transport(); }

  void check_came_direct(const std::byte* source) const {
    if (std::less()(source, registered_.data()) ||
        !std::less()(source, registered_.data() + registered_.size())) {
      throw Error("a page was copied between the network and UFFDIO_COPY");
    }
  }

  std::unordered_map<Slot, std::size_t> references;
  bool recovering = true;

 private:
  Slot held(Slot slot) const {
    if (!references.contains(slot)) throw Error("the pager used a slot that it does not hold");
    return slot;
  }

  PageStore& store_;
  Interlude& interlude_;
  /// Where the network puts pages.
  std::span<std::byte> registered_;
};

}  // namespace far::testing
