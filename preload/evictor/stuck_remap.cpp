#include "preload/evictor/stuck_remap.h"

#include <sys/mman.h>

#include <algorithm>

#include "preload/kernel.h"
#include "preload/proc_file.h"

namespace far::shim {
namespace {

/// Long enough to tell from a thread that only waits for a CPU: a wrong guess would cut short
/// another thread's mlock.
constexpr int kLooks = 250;
constexpr long kLookPeriodUs = 1000;
/// A waiting thread faults anew after each signal. With fard stopped, every look finds a message.
constexpr int kMostLooksWithUnread = kLooks / 2;

bool is_event_under_way(const Userfault& heap) { return heap.check_quiet().code == EAGAIN; }

bool is_event_stuck(const Userfault& heap) {
  int looks_with_unread = 0;
  for (int look = 0; look < kLooks; ++look) {
    if (!is_event_under_way(heap)) return false;
    if (heap.has_unread() && ++looks_with_unread > kMostLooksWithUnread) return false;
    kernel::sleep_us(kLookPeriodUs);
  }
  return true;
}

/// The mapping on a line of /proc/self/maps, if it is anonymous and of a kind that locking fills.
std::optional<PageRange> fillable_mapping(std::string_view line) {
  std::string_view addresses = take_word(line);
  const std::string_view access = take_word(line);
  take_word(line);  // The offset.
  take_word(line);  // The device.
  if (take_word(line) != "0" || access.starts_with("---")) return {};
  const PageNumber first = PageNumber::containing(leading_number(addresses, 16));
  addresses.remove_prefix(addresses.find('-') + 1);
  return PageRange{first, PageNumber::containing(leading_number(addresses, 16))};
}

bool lacks_a_page(PageRange range) {
  std::array<unsigned char, 4096> presence{};
  while (!range.empty()) {
    const PageRange part = range.within(PageRange::of(range.first, Pages{presence.size()}));
    kernel::find_resident(part, presence.data());
    const auto is_missing = [](unsigned char flags) { return (flags & 1U) == 0; };
    if (std::ranges::any_of(std::span(presence).first(part.size().count), is_missing)) return true;
    range.first = part.end;
  }
  return false;
}

}  // namespace

void free_stuck_remap(const Userfault& heap) {
  if (!is_event_stuck(heap)) return;
  // Not /proc/self, which shows no mappings once the main thread has ended.
  ProcFile maps("/proc/thread-self/maps");
  while (const std::optional<std::string_view> line = maps.next_line()) {
    const std::optional<PageRange> mapping = fillable_mapping(*line);
    if (!mapping || !kernel::is_locked(mapping->first) || !lacks_a_page(*mapping)) continue;
    // A slow fork or munmap looks the same, but has usually let go by the time the maps are read.
    if (!is_event_under_way(heap) || heap.has_unread()) return;
    // The line may be out of date, and locking a part of another mapping would split it.
    if (!kernel::is_locked(mapping->first) || !kernel::is_locked(mapping->end - Pages{1})) continue;
    ::mlock2(kernel::pointer_to(mapping->first), mapping->length(), MLOCK_ONFAULT);
    static_cast<void>(heap.wake(*mapping));
  }
}

}  // namespace far::shim
