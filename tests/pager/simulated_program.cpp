#include "tests/pager/simulated_program.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

/// Longer than any stop, outage and restart together.
constexpr Duration kLongestWait = 40s;

void maybe_preempt(World& world, Instant& until, std::uint64_t rarity) {
  if (world.one_in(rarity)) until = world.within(world.one_in(16) ? 30ms : 400us);
}

}  // namespace

void SimulatedProgram::Thread::then(std::function<void()> action) {
  steps.emplace_back([action = std::move(action)] {
    action();
    return true;
  });
}

SimulatedProgram::SimulatedProgram(World& world, Programs& all)
    : kernel(world), world_(world), all_(all), claims_(world.scenario.address_space.count) {
  claims_.front().changing = true;
  for (std::uint32_t number = 0; Thread & thread : threads_) {
    thread = {.number = ++number, .last_progress = world.now(), .cursor = kernel.whole().first};
  }
}

void SimulatedProgram::on_connected(Bytes line_area_size) {
  if (!evictor)
    evictor = std::make_unique<SimulatedEvictor>(world_, kernel, discards_, line_area_size);
  evictor->nudged = true;
  wants_connection = false;
  started_ = true;
}

void SimulatedProgram::kill() {
  world_.trace(kernel.identity, "exit");
  world_.saw("a process ends in mid-task", evictor && evictor->in_task());
  kernel.end();
  for (SimulatedProgram* child : unborn_children_) child->kill();
}

bool SimulatedProgram::is_idle() const {
  if (!kernel.alive) return true;
  return started_ && world_.now() >= stopped_until_ &&
         std::ranges::all_of(threads_, [](const Thread& thread) { return thread.steps.empty(); });
}

bool SimulatedProgram::step() {
  if (!kernel.alive || unborn || world_.now() < stopped_until_) return false;
  bool progressed = false;
  for (Thread& thread : threads_) progressed = step_thread(thread) || progressed;
  if (evictor && world_.now() >= evictor_preempted_until_ && evictor->step()) {
    maybe_preempt(world_, evictor_preempted_until_, 40);
    progressed = true;
  }
  return progressed;
}

bool SimulatedProgram::step_thread(Thread& thread) {
  if (world_.now() < thread.preempted_until || world_.one_in(4)) return false;
  if (thread.steps.empty()) {
    thread.last_progress = world_.now();
    if (!started_ || world_.operations_left == 0) return false;
    begin_operation(thread);
    if (!thread.steps.empty()) --world_.operations_left;
    if (evictor && world_.one_in(12)) give_hints(thread);
  } else if (thread.steps.front()()) {
    thread.steps.pop_front();
    thread.last_progress = world_.now();
  } else if (world_.now() - thread.last_progress > kLongestWait) {
    throw Error("process {}: thread {} hangs in a {}", kernel.identity, thread.number,
                kernel.is_in_fault(thread.number) ? "fault" : "call");
  } else {
    return false;
  }
  maybe_preempt(world_, thread.preempted_until, 60);
  return true;
}

void SimulatedProgram::begin_operation(Thread& thread) {
  if (world_.pick(100) < world_.scenario.touch_percent)
    return world_.scenario.rows && evictor && !world_.one_in(3) ? use_rows(thread)
                                                                : touch_some(thread);
  if (!world_.scenario.steady && world_.one_in(6)) return change_protection(thread, random_range());
  const bool libc = evictor && (world_.scenario.steady || world_.one_in(2));
  if (libc && layout_locked_) return;
  begin_call(thread, libc);
  if (thread.steps.empty()) return;
  contest_if_raced(libc);
  // This falls between a call's change and its event.
  maybe_preempt(world_, thread.preempted_until, 2);
  if (!libc) return;
  layout_locked_ = true;
  thread.then([this] { layout_locked_ = false; });
}

PageRange SimulatedProgram::random_range() {
  const PageRange whole = kernel.whole();
  const Pages longest = world_.one_in(3) ? Pages{8} : world_.scenario.longest_range;
  const PageNumber first = whole.first + Pages{1 + world_.pick(whole.size().count - 1)};
  return PageRange::of(first, Pages{1 + world_.pick(longest.count)}).within(whole);
}

std::span<SimulatedProgram::Claim> SimulatedProgram::claims(PageRange range) {
  return std::span(claims_).subspan((range.first - kernel.whole().first).count, range.size().count);
}

bool SimulatedProgram::is_unclaimed(PageRange range) {
  return std::ranges::none_of(claims(range),
                              [](const Claim& claim) { return claim.changing || claim.users > 0; });
}

bool SimulatedProgram::is_gap(PageRange range) {
  return range.end <= kernel.whole().end && is_unclaimed(range) &&
         std::ranges::none_of(kernel[range], &SimulatedPage::mapped);
}

void SimulatedProgram::touch(Thread& thread, PageNumber page, bool write) {
  Claim& claim = claims(PageRange::of(page, Pages{1})).front();
  thread.touches.push_back(page);
  thread.steps.emplace_back([=, this, &thread, &claim, begun = false]() mutable {
    if (!begun) {
      if (claim.changing || !kernel[page].mapped()) return thread.touches.pop_front(), true;
      begun = true;
      ++claim.users;
    } else if (world_.now() - thread.last_progress < 1ms && world_.one_in(200)) {
      // Only early on, since a fresh fault would hide one that the pager had forgotten.
      kernel.signal(thread.number);
    }
    if (!kernel.reach(thread.number, page)) return false;
    --claim.users;
    thread.touches.pop_front();
    check(page, write);
    return true;
  });
}

void SimulatedProgram::check(PageNumber number, bool write) {
  SimulatedPage& page = kernel[number];
  if (page.poisoned) {
    if (world_.saw("a lost page gives SIGBUS", world_.scenario.loses_node)) return;
    if (world_.saw("a race gives SIGBUS", is_contested(number))) return;
    throw Error("process {}: page {} gives SIGBUS", kernel.identity, number.index);
  }
  if (page.freed && page.content == 0) page.expected = 0;
  const std::bitset scattering = claims(PageRange::of(number, Pages{1})).front().scattering;
  std::erase_if(page.scattered, [&](const auto& entry) {
    const auto& [stripe, values] = entry;
    const std::uint8_t found = stripe_of(page.content, stripe);
    if (values.test(found)) page.expected = with_stripe(page.expected, stripe, found);
    return !scattering[stripe];
  });
  if (page.content != page.expected) {
    throw Error("process {}: page {} holds content {:x}, not {:x}", kernel.identity, number.index,
                page.content, page.expected);
  }
  if (!write || page.area.read_only) return;
  page.expected = world_.one_in(16) ? 0 : world_.unique_content();
  // It stores around what another thread is scattering.
  for (const auto& [stripe, values] : page.scattered) {
    page.expected = with_stripe(page.expected, stripe, stripe_of(page.content, stripe));
  }
  page.content = page.expected;
  page.freed = page.shared_by_fork = false;
  note_values();
}

void SimulatedProgram::touch_some(Thread& thread) {
  // Streams and strides set the prefetchers going, and a sibling's place makes threads collide.
  constexpr std::array<std::int64_t, 6> kStrides{1, 1, 1, -1, 3, 17};
  const std::int64_t stride = kStrides.at(world_.pick(kStrides.size())) *
                              static_cast<std::int64_t>(world_.scenario.huge_pages ? 13 : 1);
  if (world_.one_in(2)) thread.cursor = random_range().first;
  if (world_.one_in(8)) thread.cursor = threads_.at(world_.pick(threads_.size())).cursor;
  const bool write = !world_.one_in(3);
  const bool scatters = world_.scenario.runahead && world_.one_in(2);
  for (std::size_t count = 1 + world_.pick(24); count > 0; --count) {
    if (scatters || !kernel.whole().contains(thread.cursor)) thread.cursor = random_range().first;
    touch(thread, thread.cursor, write);
    thread.cursor.index += static_cast<std::uint64_t>(stride);
  }
}

void SimulatedProgram::read_everything() {
  Thread& thread = threads_.front();
  thread.last_progress = world_.now();
  for (PageNumber page = kernel.whole().first; page < kernel.whole().end; ++page) {
    if (kernel[page].mapped()) touch(thread, page, false);
  }
}

void SimulatedProgram::change_protection(Thread& thread, PageRange range) {
  const std::uint64_t change = world_.pick(6);
  if (change < 3) range = range.within(PageRange::of(range.first, Pages{24}));
  if (std::ranges::any_of(claims(range), &Claim::changing)) return;
  world_.trace(kernel.identity, "protect", range);
  for (PageNumber number = range.first; number < range.end; ++number) {
    SimulatedPage& page = kernel[number];
    if (!page.mapped()) continue;
    if (change == 0) {
      page.area.read_only = true;
    } else if (change == 1) {
      page.area.locked = true;
      touch(thread, number, false);
    } else if (change == 2) {
      page.pinned = page.present && !page.shared_by_fork;
    } else if (change == 3) {
      // The kernel reclaims what MADV_FREE gave up.
      if (page.freed && !page.pinned && !page.area.locked) page.present = false;
    } else {
      page.area.read_only = page.area.locked = page.pinned = false;
    }
  }
}

Pages SimulatedProgram::movable_pages() {
  Pages total;
  if (!kernel.alive || !evictor) return total;
  total += evictor->line_caches_size();
  const std::span<SimulatedPage> pages = kernel[kernel.whole()];
  for (std::size_t index = 0; index < pages.size(); ++index) {
    const SimulatedPage& page = pages[index];
    const bool stuck =
        claims_[index].contested || page.pinned || page.area.locked || page.area.read_only;
    if (page.present && !stuck && !claims_[index].changing) total += Pages{1};
  }
  return total;
}

}  // namespace far::testing
