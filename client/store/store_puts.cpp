// The part of Store that offers room for pages, and takes them into the right pool.

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "client/store/store.h"

namespace far::store {
namespace {

/// So much of the write buffer is kept for the reserved pool, through an outage of the others.
constexpr std::uint64_t kReservedShare = 4;

}  // namespace

/// With the buffer taken up by pages that no node has room for, waiting for it would never end.
bool Store::is_jammed(Priority priority) const {
  if (!supply_.full() || writer_.stranded() <= buffer_.capacity() / 2) return false;
  return !is_privileged(priority) || reserved_supply_.full() ||
         writer_.stranded() > buffer_.capacity() - buffer_.capacity() / kReservedShare;
}

Pages Store::free_buffers(Priority priority) const {
  const Pages free = buffer_.capacity() - buffer_.used();
  if (options_.reserved_pool.empty() || is_privileged(priority)) return free;
  return free.beyond(buffer_.capacity() / kReservedShare);
}

Pages Store::free_slots(Priority priority) const {
  if (is_jammed(priority)) return {};
  if (!is_privileged(priority)) return supply_.offered();
  // A lease that is on its way is no reason to overflow.
  return reserved_supply_.offered() + (reserved_supply_.full() ? supply_.offered() : Pages{});
}

bool Store::takes_unpromised(Priority priority) {
  return !is_jammed(priority) && slabs_.keep_spare(buffer_.capacity()).ok();
}

bool Store::full(Priority priority) const {
  return supply_.full() &&
         (!is_privileged(priority) || reserved_supply_.full() || is_jammed(priority));
}

void Store::want_free_slots(Pages slots, Priority priority) {
  if (supply_.want(slots)) next_tick_ = context_.now;
  if (reserved_supply_.want(is_privileged(priority) ? slots : Pages{})) next_tick_ = context_.now;
}

void Store::reserve(Pages total) {
  supply_.reserve(total);
  next_tick_ = context_.now;
}

void Store::put(std::span<const std::byte* const> pages, std::span<Slot> slots, Priority priority,
                KeyId key, Bytes line, Audience audience) {
  if (recovering_ || Pages{pages.size()} > free_buffers(Priority::highest())) {
    throw Error("the store was given {} pages that it had not offered to take", pages.size());
  }
  const std::size_t tagged =
      is_short_line(line) ? put_with_tags(pages, slots, priority, key, line) : 0;
  put_without_tags(pages.subspan(tagged), slots.subspan(tagged), priority, key,
                   reading_for(audience));
  rebuilder_.note_programs_served();
}

Reading Store::reading_for(Audience audience) {
  if (audience == Audience::host) return Reading::whole;
  try {
    codec_.prepare_for_seals();
    return Reading::at_node;
  } catch (const Error& error) {
    log::debug("pages leave without what offload needs: {}", error.what());
    return Reading::whole;
  }
}

bool Store::open_links() {
  if (state_.has_links() || context_.now < next_try_for_links_) return state_.has_links();
  try {
    state_.open_links();
  } catch (const Error& error) {
    log::warning("short lines are fetched as whole pages for now: {}", error.what());
    next_try_for_links_ = context_.now + std::chrono::seconds(10);
  }
  return state_.has_links();
}

std::size_t Store::put_with_tags(std::span<const std::byte* const> pages, std::span<Slot> slots,
                                 Priority priority, KeyId key, Bytes line) {
  const auto room_for = [&](std::size_t count) {
    return Pages{count} + room_for_tags(Pages{count}, line);
  };
  const auto reserved = [&] {
    return is_privileged(priority) ? slabs_.free(Pool::reserved) : Pages{};
  };
  const Pages room =
      std::min(reserved() + slabs_.free(Pool::common), free_buffers(Priority::highest()));
  if (room < room_for(pages.size()) || !open_links()) return 0;
  std::size_t done = 0;
  while (done < pages.size()) {
    const std::span<Slot> rest = slots.subspan(done, pages.size() - done);
    std::size_t count = 0;
    if (reserved() > Pages{}) count = reserved_supply_.take_with_tags(rest, line, tag_slots_);
    if (count == 0 && reserved() < room_for(rest.size())) {
      count = supply_.take_with_tags(rest, line, tag_slots_);
    }
    if (count == 0) break;
    tagger_.put(pages.subspan(done, count), rest.first(count), tag_slots_, key, line);
    done += count;
  }
  return done;
}

void Store::put_without_tags(std::span<const std::byte* const> pages, std::span<Slot> slots,
                             Priority priority, KeyId key, Reading reading) {
  std::size_t reserved = 0;
  if (is_privileged(priority)) {
    // What neither pool has a slot for just now goes to the reserved one, whose slabs any node may
    // take.
    const Pages overflow = Pages{pages.size()}.beyond(slabs_.free(Pool::reserved));
    reserved = pages.size() - std::min(overflow, slabs_.free(Pool::common)).count;
  }
  reserved_supply_.take(slots.first(reserved));
  supply_.take(slots.subspan(reserved, pages.size() - reserved));
  for (std::size_t position = 0; position < pages.size(); ++position) {
    writer_.add(buffer_.add(slots[position], pages[position], key, reading));
  }
}

}  // namespace far::store
