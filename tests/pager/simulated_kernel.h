#pragma once

#include <bitset>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "base/userfault.h"
#include "proto/shim_messages.h"
#include "tests/pager/world.h"

namespace far::testing {

/// Adjacent pages for which this is equal are one mapping.
struct Area {
  /// Zero where nothing is mapped.
  std::uint8_t number = 0;
  bool registered = false;
  bool read_only = false;
  bool locked = false;
  bool wipe_on_fork = false;
  bool dont_fork = false;

  bool operator==(const Area&) const = default;
};

/// Each byte of a page's content stands for one stripe of it.
inline constexpr std::size_t kStripes = sizeof(std::uint64_t);
inline constexpr std::size_t kStripeSize = kPageSize / kStripes;
using ByteValues = std::bitset<256>;

constexpr std::uint8_t stripe_of(std::uint64_t content, std::size_t stripe) {
  return static_cast<std::uint8_t>(content >> stripe * 8);
}
constexpr std::uint64_t with_stripe(std::uint64_t content, std::size_t stripe, std::uint8_t value) {
  return content ^ static_cast<std::uint64_t>(stripe_of(content, stripe) ^ value) << stripe * 8;
}

struct SimulatedPage {
  bool mapped() const { return area.number != 0; }

  Area area;
  bool present = false;
  bool poisoned = false;
  bool pinned = false;
  bool shared_by_fork = false;
  /// After MADV_FREE it may turn to zeros, until it is written.
  bool freed = false;
  /// One number stands for all of a page's bytes.
  std::uint64_t content = 0;
  /// The model: what it would hold with no pager.
  std::uint64_t expected = 0;
  /// What else a stripe may hold, by a scatter that is under way, or was at the process's fork.
  std::map<std::size_t, ByteValues> scattered;
};

void write_content(std::byte* page, std::uint64_t content);
/// Throws Error for bytes that write_content() cannot have made.
std::uint64_t read_content(const std::byte* page);

struct SimulatedEvent {
  UserfaultMessage message;
  bool read = false;
};

/// One address space and its userfaultfd, with the behaviour that Linux shows.
class SimulatedKernel {
 public:
  static constexpr PageNumber kIdentityPage{1U << 20U};

  explicit SimulatedKernel(World& world);
  void copy_from_parent(SimulatedKernel& parent);

  PageRange whole() const { return PageRange::of(kIdentityPage, Pages{pages_.size()}); }
  SimulatedPage& operator[](PageNumber page) { return pages_.at((page - kIdentityPage).count); }
  std::span<SimulatedPage> operator[](PageRange range);
  /// The part of `range` that is in the same mapping, or gap, as its first page.
  PageRange first_area_of(PageRange range);

  /// Returns whether the page is present, or poisoned. If not, the thread is left in a fault.
  bool reach(std::uint32_t thread, PageNumber page);
  bool is_in_fault(std::uint32_t thread) const;
  /// Since when any thread has slept though its page is in, or Instant::max().
  Instant held_since() const;
  void signal(std::uint32_t thread);
  /// An event counts as under way from its change until its thread runs again, and is queued at
  /// some time in between.
  std::shared_ptr<SimulatedEvent> begin_event(const UserfaultMessage& message);
  void queue_event(std::shared_ptr<SimulatedEvent> event);
  void end_event();
  void end();

  std::size_t read(std::span<UserfaultMessage> messages);
  Status watch(PageRange range);
  Progress copy(PageRange target, const std::byte* source, Waiters waiters);
  Status poison(PageNumber page);
  void wake(PageRange range);
  Status check_quiet() const;
  /// ENOENT unless `range` lies in one registered mapping.
  Status check_registered(PageRange range);
  std::vector<PageRange> wipes();
  Progress move_out(PageRange source, std::span<std::uint64_t> contents);
  Progress move_in(PageRange target, std::span<const std::uint64_t> contents);

  const std::uint64_t identity;
  bool alive = true;
  /// An edge, as the daemon's poller reports it.
  bool became_readable = false;
  bool gate_became_readable = false;
  /// The identities of their children.
  std::deque<std::uint64_t> forks_at_gate;
  std::size_t forks_under_way = 0;
  std::bitset<shim::GatePages::kWitnesses.count> witnesses;

 private:
  struct WaitingThread {
    std::uint32_t thread = 0;
    PageNumber page;
    bool read = false;
    Instant held_since = Instant::max();
  };

  Progress fill(PageRange target, std::span<const std::uint64_t> contents, Waiters waiters);

  World& world_;
  std::vector<SimulatedPage> pages_;
  std::vector<WaitingThread> faults_;
  std::deque<std::shared_ptr<SimulatedEvent>> queued_;
  /// Unread events, in the order of their changes.
  std::deque<const SimulatedEvent*> unread_;
  std::size_t events_under_way_ = 0;
};

}  // namespace far::testing
