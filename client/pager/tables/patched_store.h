#pragma once

#include <deque>
#include <vector>

#include "base/touch.h"
#include "client/pager/tables/patch_log.h"

namespace far {

/// A PageStore in which a few bytes of a page can be changed without fetching it.
///
/// A page that is patched gets an *alias*: a slot number of its own, which stands for a *base* slot
/// of the store below, with the alias's patches on top. Only an alias with one holder is ever
/// patched, so to everyone else it is a slot like any other, and forks, remaps, core files and
/// restarts need know nothing of it. A *merge* writes the page afresh, and makes that the base.
class PatchedStore final : public PageStore {
 public:
  using Origin = PatchLog::Origin;

  PatchedStore(PageStore& below, std::filesystem::path path, Bytes log_size);
  /// Call it once every table has retained its slots.
  void finish_recovery();
  /// See PatchLog::age().
  std::uint64_t age() const { return log_.age(); }
  std::uint64_t age_at_start() const { return age_at_start_; }

  enum class Room : std::uint8_t { now, after_merges, never };
  /// For so many patches with so many bytes in all.
  Room find_room(std::size_t patches, std::size_t bytes);
  /// Changes the page that the caller holds as `slot`, which must first find_room(). Returns the
  /// slot to hold it by from now on: if that differs, the caller enters it and then releases the
  /// old one. Slot::none means that the page had better be fetched.
  Slot patch(Slot slot, std::size_t offset, std::span<const std::byte> bytes, Origin origin,
             PatchLog::Gap gap = {});

  Slot base_of(Slot slot) const { return is_alias(slot) ? alias(slot).base : slot; }
  bool has_patches(Slot slot) const { return is_alias(slot) && alias(slot).patches > 0; }
  void touch_alias(Slot slot) const {
    if (is_alias(slot)) touch(alias(slot).patches);
  }
  /// For those that are about to be overlaid.
  void touch_patches(std::span<const Slot> slots) const;
  /// How much of the log overlay() would read.
  std::size_t cost_of_overlay(Slot slot, std::size_t offset, std::size_t length) const;
  /// Turns `bytes`, from `offset` in its base, into the slot's. Returns false on damage.
  [[nodiscard]] bool overlay(Slot slot, std::size_t offset, std::span<std::byte> bytes);

  // Merges. They go by the age of each alias's first patch, since that frees the log.
  /// Of the log, from 0 to 1.
  double fullness() const {
    return static_cast<double>(log_.used()) / static_cast<double>(log_.size());
  }
  /// Changes whenever room comes free.
  PatchLog::Position log_tail() const { return log_.tail(); }
  /// Adds up to `most` aliases of one origin to `taken`, and returns that origin.
  std::optional<Origin> take_for_merge(std::size_t most, std::vector<Slot>& taken);
  bool is_being_fetched(Slot slot) const { return alias(slot).fetches > 0; }
  /// `page` is the base of one that was taken. Returns whether it now is the alias's page, and may
  /// become its base in this round.
  bool prepare_merge(Slot slot, std::byte* page);
  /// For each that was taken. It takes over the reference to `base`, or with none is tried again.
  void end_merge(Slot slot, Slot base);

  Pages free_slots(Priority priority = {}) const override { return below_.free_slots(priority); }
  bool takes_unpromised(Priority priority) override { return below_.takes_unpromised(priority); }
  Pages free_buffers(Priority priority = {}) const override {
    return below_.free_buffers(priority);
  }
  void want_free_slots(Pages slots, Priority priority = {}) override {
    below_.want_free_slots(slots, priority);
  }
  bool full(Priority priority = {}) const override { return below_.full(priority); }
  KeyId new_key() override { return below_.new_key(); }
  const DigestKey& key(KeyId id) override { return below_.key(id); }
  Digest digest(Slot slot) const override {
    return has_patches(slot) ? Digest{} : below_.digest(base_of(slot));
  }
  bool holds(Slot slot, const std::byte* page) override {
    return !has_patches(slot) && below_.holds(base_of(slot), page);
  }
  void put(std::span<const std::byte* const> pages, std::span<Slot> slots, Priority priority,
           KeyId key, Bytes line, Audience audience = Audience::host) override {
    below_.put(pages, slots, priority, key, line, audience);
  }
  bool is_valid(Slot slot) const override;
  bool is_borrowed(Slot slot) const override { return !is_alias(slot) && below_.is_borrowed(slot); }
  void retain(Slot slot) override;
  void release(Slot slot) override;
  void add_memory(std::span<std::byte> memory) override { below_.add_memory(memory); }
  void remove_memory(std::span<std::byte> memory) override { below_.remove_memory(memory); }
  void fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
             Urgency urgency) override;
  /// It takes only bases.
  void fetch_lines(std::uint32_t tag, std::span<LineRead> lines, Bytes line, std::byte* target,
                   Urgency urgency) override {
    below_.fetch_lines(tag, lines, line, target, urgency);
  }
  std::size_t poll(Instant now, std::span<FetchResult> results) override;
  Movers& movers() override { return below_.movers(); }
  std::string_view transport() const override { return below_.transport(); }

 private:
  using Position = PatchLog::Position;

  struct alignas(32) Alias {
    /// A bit for each shortest line that its patches touch.
    std::uint64_t touched = 0;
    Slot base = Slot::none;
    std::uint32_t references = 0;
    Position oldest = 0;
    Position newest = 0;
    /// What its patches take of the log.
    std::uint32_t logged = 0;
    std::uint16_t patches = 0;
    /// Fetches of its present base, to which its patches have yet to be applied.
    std::uint16_t fetches : 15 = 0;
    bool is_merging : 1 = false;
  };
  /// Out of date once its alias has no patches, or another oldest one.
  struct Queued {
    std::uint32_t alias;
    Position oldest;
    Origin origin;
  };
  struct Arriving {
    Slot alias;
    std::byte* page;
  };

  static bool is_alias(Slot slot) { return static_cast<std::uint32_t>(slot) >= kSlotLimit; }
  static std::uint32_t number_of(Slot slot) {
    return static_cast<std::uint32_t>(slot) - kSlotLimit;
  }
  static Slot slot_of(std::uint32_t number) { return Slot{kSlotLimit + number}; }
  Alias& alias(Slot slot) { return aliases_[number_of(slot)]; }
  const Alias& alias(Slot slot) const { return aliases_[number_of(slot)]; }
  Slot make_alias(Slot base);
  void note_patch(const PatchLog::Patch& patch, Position position);
  bool is_current(const Queued& queued) const;
  void trim_log();

  PageStore& below_;
  PatchLog log_;
  const std::uint64_t age_at_start_ = log_.age();
  std::vector<Alias> aliases_;
  std::vector<std::uint32_t> unused_;
  std::deque<Queued> queue_;
  /// So many at the front of the queue need not be looked at for a merge.
  std::size_t taken_ = 0;
  std::array<std::vector<Arriving>, kMostFetches> arriving_;
  std::vector<Slot> bases_;
};

}  // namespace far
