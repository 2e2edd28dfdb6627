#include "client/pager/tables/patched_store.h"

#include <cstring>

#include "base/log.h"

namespace far {
namespace {

/// A page that is written so often is worth fetching, and each read walks its patches.
constexpr std::size_t kMostPatches = 256;

std::uint64_t lines_touched(std::size_t offset, std::size_t length) {
  const std::size_t first = offset / kShortestLine.count;
  const std::size_t last = (offset + length - 1) / kShortestLine.count;
  return UINT64_MAX << first & UINT64_MAX >> (63 - last);
}

}  // namespace

PatchedStore::PatchedStore(PageStore& below, std::filesystem::path path, Bytes log_size)
    : below_(below), log_(std::move(path), log_size), aliases_(log_.alias_capacity()) {}

// The log may have patches that were merged already. Applying them again, in order, does no harm.
void PatchedStore::finish_recovery() {
  for (Position position = log_.tail(); position != log_.head();) {
    const PatchLog::Patch* patch = log_.read(position);
    if (patch == nullptr) throw Error("the state directory changed while it was read");
    if (aliases_[patch->alias].references > 0) note_patch(*patch, position);
    position += PatchLog::room_for(patch->length);
  }
  for (std::size_t number = aliases_.size(); number-- > 0;) {
    if (aliases_[number].references == 0) unused_.push_back(static_cast<std::uint32_t>(number));
  }
  trim_log();
}

bool PatchedStore::is_valid(Slot slot) const {
  if (!is_alias(slot)) return below_.is_valid(slot);
  const std::optional<Slot> base = log_.base_of(number_of(slot));
  return base && below_.is_valid(*base);
}

void PatchedStore::retain(Slot slot) {
  if (!is_alias(slot)) return below_.retain(slot);
  Alias& held = alias(slot);
  if (held.references++ > 0) return;
  // Only recovery retains one that nobody holds.
  held.base = log_.base_of(number_of(slot)).value();
  below_.retain(held.base);
}

void PatchedStore::release(Slot slot) {
  if (!is_alias(slot)) return below_.release(slot);
  Alias& held = alias(slot);
  if (--held.references > 0) return;
  const Slot base = std::exchange(held, {.is_merging = held.is_merging}).base;
  if (!held.is_merging) unused_.push_back(number_of(slot));
  trim_log();
  below_.release(base);
}

PatchedStore::Room PatchedStore::find_room(std::size_t patches, std::size_t bytes) {
  const std::size_t needed = patches * PatchLog::room_for(1) + bytes;
  if (unused_.size() < patches) {
    if (!log_.reserve(aliases_.size() + patches)) return Room::never;
    for (std::size_t number = log_.alias_capacity(); number-- > aliases_.size();) {
      unused_.push_back(static_cast<std::uint32_t>(number));
    }
    aliases_.resize(log_.alias_capacity());
  }
  return log_.used() + needed <= log_.size() ? Room::now : Room::after_merges;
}

Slot PatchedStore::make_alias(Slot base) {
  below_.retain(base);
  const std::uint32_t number = unused_.back();
  unused_.pop_back();
  aliases_[number] = {.base = base, .references = 1};
  log_.set_base(number, base);
  return slot_of(number);
}

Slot PatchedStore::patch(Slot slot, std::size_t offset, std::span<const std::byte> bytes,
                         Origin origin, PatchLog::Gap gap) {
  if (!is_alias(slot) || alias(slot).references > 1) {
    if (has_patches(slot)) return Slot::none;
    slot = make_alias(base_of(slot));
  }
  const Alias& own = alias(slot);
  if (own.patches >= kMostPatches) return Slot::none;
  const PatchLog::Patch patch{.alias = number_of(slot),
                              .previous = own.patches > 0 ? own.newest : PatchLog::kNone,
                              .offset = static_cast<std::uint16_t>(offset),
                              .length = static_cast<std::uint16_t>(bytes.size()),
                              .gap_length = gap.length,
                              .gap_after = gap.after,
                              .section = origin.section,
                              .job = origin.job};
  note_patch(patch, log_.append(patch, bytes.data()));
  return slot;
}

void PatchedStore::note_patch(const PatchLog::Patch& patch, Position position) {
  Alias& own = aliases_[patch.alias];
  if (own.patches == 0 || patch.previous == PatchLog::kNone) {
    own.touched = own.logged = own.patches = 0;
    own.oldest = position;
    queue_.push_back({patch.alias, position, patch.origin()});
  }
  own.newest = position;
  own.touched |= lines_touched(patch.offset, patch.span());
  own.logged += PatchLog::room_for(patch.length);
  ++own.patches;
}

// A step of each chain in turn, so that the CPU waits for them together.
void PatchedStore::touch_patches(std::span<const Slot> slots) const {
  constexpr std::size_t kMostSteps = 64;
  std::vector<Position> next;
  for (const Slot slot : slots)
    next.push_back(has_patches(slot) ? alias(slot).newest : PatchLog::kNone);
  for (std::size_t step = 0; step < kMostSteps && !next.empty(); ++step) {
    for (Position& position : next) position = log_.touch(position);
    std::erase(next, PatchLog::kNone);
  }
}

std::size_t PatchedStore::cost_of_overlay(Slot slot, std::size_t offset, std::size_t length) const {
  return is_alias(slot) && (alias(slot).touched & lines_touched(offset, length)) != 0
             ? alias(slot).logged
             : 0;
}

bool PatchedStore::overlay(Slot slot, std::size_t offset, std::span<std::byte> bytes) {
  if (cost_of_overlay(slot, offset, bytes.size()) == 0) return true;
  const Alias& own = alias(slot);
  std::array<const PatchLog::Patch*, kMostPatches> newest_first;
  Position position = own.newest;
  for (std::size_t index = 0; index < own.patches; ++index) {
    const PatchLog::Patch* patch = newest_first.at(index) = log_.read(position);
    if (patch == nullptr) return false;
    position = patch->previous;
  }
  const auto apply = [&](std::size_t place, const std::byte* run, std::size_t length) {
    const std::size_t first = std::max(offset, place);
    const std::size_t end = std::min(offset + bytes.size(), place + length);
    if (first < end) std::memcpy(&bytes[first - offset], run + (first - place), end - first);
  };
  for (std::size_t index = own.patches; index-- > 0;) {
    const PatchLog::Patch& patch = *newest_first[index];
    apply(patch.offset, patch.bytes(), patch.gap_after);
    apply(patch.offset + patch.gap_after + patch.gap_length, patch.bytes() + patch.gap_after,
          patch.length - patch.gap_after);
  }
  return true;
}

void PatchedStore::fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
                         Urgency urgency) {
  bases_.clear();
  for (const Slot slot : slots) {
    if (has_patches(slot)) {
      retain(slot);
      ++alias(slot).fetches;
      arriving_[tag].push_back({slot, target + bases_.size() * kPageSize});
    }
    bases_.push_back(base_of(slot));
  }
  below_.fetch(tag, bases_, target, urgency);
}

std::size_t PatchedStore::poll(Instant now, std::span<FetchResult> results) {
  const std::size_t count = below_.poll(now, results);
  for (FetchResult& result : results.first(count)) {
    for (const auto [slot, page] : arriving_[result.tag]) {
      if (result.ok && !overlay(slot, 0, {page, kPageSize})) {
        log::error("a page is lost: its scattered writes in the state directory are damaged");
        result.ok = false;
      }
      --alias(slot).fetches;
      release(slot);
    }
    arriving_[result.tag].clear();
  }
  return count;
}

bool PatchedStore::is_current(const Queued& queued) const {
  const Alias& own = aliases_[queued.alias];
  return own.patches > 0 && own.oldest == queued.oldest;
}

std::optional<PatchedStore::Origin> PatchedStore::take_for_merge(std::size_t most,
                                                                 std::vector<Slot>& taken) {
  std::optional<Origin> origin;
  for (; taken_ < queue_.size() && taken.size() < most; ++taken_) {
    const Queued& next = queue_[taken_];
    if (!is_current(next) || aliases_[next.alias].is_merging) continue;
    if (origin.value_or(next.origin) != next.origin) break;
    origin = next.origin;
    aliases_[next.alias].is_merging = true;
    taken.push_back(slot_of(next.alias));
  }
  return origin;
}

bool PatchedStore::prepare_merge(Slot slot, std::byte* page) {
  return has_patches(slot) && alias(slot).fetches == 0 && overlay(slot, 0, {page, kPageSize});
}

void PatchedStore::end_merge(Slot slot, Slot base) {
  Alias& own = alias(slot);
  own.is_merging = false;
  if (own.references == 0) return unused_.push_back(number_of(slot));
  if (base == Slot::none) {
    taken_ = 0;
    return;
  }
  log_.set_base(number_of(slot), base);
  own.touched = own.patches = 0;
  trim_log();
  below_.release(std::exchange(own.base, base));
}

void PatchedStore::trim_log() {
  for (; !queue_.empty() && !is_current(queue_.front()); queue_.pop_front()) {
    if (taken_ > 0) --taken_;
  }
  log_.drop_before(queue_.empty() ? log_.head() : queue_.front().oldest);
}

}  // namespace far
