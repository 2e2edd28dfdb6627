#include "tests/pager/simulated_kernel.h"

#include <cstring>

namespace far::testing {

void write_content(std::byte* page, std::uint64_t content) {
  for (std::size_t stripe = 0; stripe < kStripes; ++stripe) {
    std::memset(page + stripe * kStripeSize, stripe_of(content, stripe), kStripeSize);
  }
}

std::uint64_t read_content(const std::byte* page) {
  std::uint64_t content = 0;
  for (std::size_t stripe = 0; stripe < kStripes; ++stripe, page += kStripeSize) {
    if (std::memcmp(page, page + 1, kStripeSize - 1) != 0)
      throw Error("the pager supplied a torn page");
    content = with_stripe(content, stripe, std::to_integer<std::uint8_t>(*page));
  }
  return content;
}

SimulatedKernel::SimulatedKernel(World& world)
    : identity(world.unique_number()), world_(world), pages_(world.scenario.address_space.count) {
  pages_.front().area = {.number = UINT8_MAX, .registered = true, .wipe_on_fork = true};
}

void SimulatedKernel::copy_from_parent(SimulatedKernel& parent) {
  witnesses = parent.witnesses;
  for (std::size_t index = 0; index < pages_.size(); ++index) {
    SimulatedPage& original = parent.pages_[index];
    SimulatedPage& page = pages_[index];
    if (original.area.dont_fork) continue;
    if (!original.area.wipe_on_fork) {
      original.shared_by_fork = original.present && !original.pinned;
      page = original;
    }
    page.area = original.area;
    page.area.locked = page.pinned = false;
  }
}

std::span<SimulatedPage> SimulatedKernel::operator[](PageRange range) {
  if (range.within(whole()) != range) throw Error("a call names pages that were never mapped");
  return std::span(pages_).subspan((range.first - kIdentityPage).count, range.size().count);
}

PageRange SimulatedKernel::first_area_of(PageRange range) {
  const Area area = (*this)[range.first].area;
  PageNumber end = range.first;
  while (end < range.end && (*this)[end].area == area) ++end;
  return {range.first, end};
}

bool SimulatedKernel::reach(std::uint32_t thread, PageNumber page) {
  if (is_in_fault(thread)) return false;
  SimulatedPage& wanted = (*this)[page];
  if (wanted.present || wanted.poisoned) return true;
  if (!wanted.area.registered) {
    wanted.content = 0;
    return wanted.present = true;
  }
  world_.trace(identity, "fault", PageRange::of(page, Pages{1}));
  faults_.push_back({thread, page});
  became_readable = true;
  return false;
}

bool SimulatedKernel::is_in_fault(std::uint32_t thread) const {
  return std::ranges::find(faults_, thread, &WaitingThread::thread) != faults_.end();
}

Instant SimulatedKernel::held_since() const {
  Instant since = Instant::max();
  for (const WaitingThread& fault : faults_) {
    if (fault.read) since = std::min(since, fault.held_since);
  }
  return since;
}

void SimulatedKernel::signal(std::uint32_t thread) {
  std::erase_if(faults_, [&](const WaitingThread& fault) {
    if (fault.thread != thread) return false;
    world_.saw("a signal ends a hold", fault.held_since != Instant::max());
    return world_.saw("a signal ends a fault");
  });
}

std::shared_ptr<SimulatedEvent> SimulatedKernel::begin_event(const UserfaultMessage& message) {
  auto event = std::make_shared<SimulatedEvent>(SimulatedEvent{message});
  world_.saw(message.kind == UserfaultMessage::Kind::fork ? "a fork while a thread is held"
                                                          : "an event while a thread is held",
             held_since() != Instant::max());
  ++events_under_way_;
  unread_.push_back(event.get());
  return event;
}

void SimulatedKernel::queue_event(std::shared_ptr<SimulatedEvent> event) {
  queued_.push_back(std::move(event));
  became_readable = true;
}

void SimulatedKernel::end_event() { --events_under_way_; }

void SimulatedKernel::end() {
  world_.saw("a process ends while a thread is held", held_since() != Instant::max());
  alive = false;
  faults_.clear();
  queued_.clear();
  unread_.clear();
}

std::size_t SimulatedKernel::read(std::span<UserfaultMessage> messages) {
  std::size_t count = 0;
  for (WaitingThread& fault : faults_) {
    if (count == messages.size() || std::exchange(fault.read, true)) continue;
    world_.saw("a fault is read before an event", !queued_.empty());
    messages[count++] = {.kind = UserfaultMessage::Kind::fault,
                         .words = {0, fault.page.address(), fault.thread}};
  }
  for (; count < messages.size() && !queued_.empty(); queued_.pop_front()) {
    SimulatedEvent& event = *queued_.front();
    world_.saw("events are read out of order", unread_.front() != &event);
    const bool is_remap = event.message.kind == UserfaultMessage::Kind::remap;
    world_.trace(identity, is_remap ? "remap read" : "event read",
                 is_remap ? event.message.remap_source() : event.message.range());
    std::erase(unread_, &event);
    event.read = true;
    messages[count++] = event.message;
  }
  return count;
}

Status SimulatedKernel::watch(PageRange range) {
  if (!alive) return {ENOMEM};
  if (std::ranges::none_of((*this)[range], &SimulatedPage::mapped)) return {EINVAL};
  for (SimulatedPage& page : (*this)[range]) page.area.registered = page.mapped();
  return {};
}

Status SimulatedKernel::check_quiet() const {
  if (!alive) return {ESRCH};
  return {events_under_way_ > 0 ? EAGAIN : 0};
}

Status SimulatedKernel::check_registered(PageRange range) {
  if (const Status status = check_quiet(); !status.ok()) return status;
  const bool registered = range.within(whole()) == range && (*this)[range.first].area.registered;
  return {registered && first_area_of(range) == range ? 0 : ENOENT};
}

std::vector<PageRange> SimulatedKernel::wipes() {
  std::vector<PageRange> found;
  for (PageRange rest = whole(); !rest.empty();) {
    const PageRange area = first_area_of(rest);
    if ((*this)[area.first].area.wipe_on_fork) found.push_back(area);
    rest.first = area.end;
  }
  return found;
}

Progress SimulatedKernel::fill(PageRange target, std::span<const std::uint64_t> contents,
                               Waiters waiters) {
  if (const Status status = check_registered(target); !status.ok()) return {{}, status};
  Pages done;
  for (SimulatedPage& page : (*this)[target].first(contents.size())) {
    if (page.present) break;
    page.present = true;
    page.poisoned = page.shared_by_fork = false;
    page.content = contents[done.count];
    done += Pages{1};
  }
  world_.trace(identity, "filled", PageRange::of(target.first, done));
  const PageRange filled = PageRange::of(target.first, done);
  if (waiters == Waiters::wake) wake(filled);
  for (WaitingThread& fault : faults_) {
    if (!filled.contains(fault.page)) continue;
    fault.held_since = std::min(fault.held_since, world_.now());
    world_.saw(fault.read ? "a thread is held" : "a copy leaves an unread fault asleep");
  }
  return {done, {done == Pages{} ? EEXIST : 0}};
}

Progress SimulatedKernel::copy(PageRange target, const std::byte* source, Waiters waiters) {
  const std::size_t size = target.size().count;
  // Only one thread may throw the dice.
  const bool stops_early = !world_.scenario.real_movers && world_.one_in(16);
  std::vector<std::uint64_t> contents(stops_early ? 1 + world_.pick(size) : size);
  if (check_quiet().ok()) {
    for (std::uint64_t& content : contents) {
      if (target.first == kIdentityPage) {
        std::memcpy(&content, source, sizeof content);
      } else {
        content = read_content(std::exchange(source, source + kPageSize));
      }
    }
  }
  const Progress progress = fill(target, contents, waiters);
  world_.saw("COPY stops part-way", progress.status.ok() && progress.done < target.size());
  world_.saw("COPY meets an event", progress.status.code == EAGAIN);
  world_.saw("COPY spans mappings", progress.status.code == ENOENT);
  world_.saw("COPY finds a page", progress.status.code == EEXIST);
  return progress;
}

Status SimulatedKernel::poison(PageNumber page) {
  if (const Status status = check_quiet(); !status.ok()) return status;
  SimulatedPage& lost = (*this)[page];
  if (!lost.area.registered) return {ENOENT};
  if (lost.present || lost.poisoned) return {EEXIST};
  lost.poisoned = true;
  wake(PageRange::of(page, Pages{1}));
  return {};
}

void SimulatedKernel::wake(PageRange range) {
  std::erase_if(faults_, [&](const WaitingThread& fault) { return range.contains(fault.page); });
}

Progress SimulatedKernel::move_out(PageRange source, std::span<std::uint64_t> contents) {
  if (world_.saw("MOVE meets an event", !check_quiet().ok())) return {{}, {EAGAIN}};
  // The source need not be registered, so a stale victim would steal another mapping's page.
  const Area area = (*this)[source.first].area;
  if (area.number == 0) return {{}, {ENOENT}};
  if (area.locked || area.read_only || first_area_of(source) != source) return {{}, {EINVAL}};
  Pages done;
  int code = 0;
  for (SimulatedPage& page : (*this)[source]) {
    code = !page.present ? ENOENT : page.pinned || page.shared_by_fork ? EBUSY : 0;
    if (code != 0) break;
    const PageNumber number = source.first + done;
    world_.saw("a held thread's page is evicted",
               std::ranges::count(faults_, number, &WaitingThread::page) > 0);
    page.present = false;
    contents[done.count] = page.content;
    done += Pages{1};
  }
  if (done == Pages{}) return {{}, {code}};
  world_.trace(identity, "moved out", PageRange::of(source.first, done));
  return {done, {}};
}

Progress SimulatedKernel::move_in(PageRange target, std::span<const std::uint64_t> contents) {
  const Area area = (*this)[target.first].area;
  if (area.locked || area.read_only) return {{}, {EINVAL}};
  return fill(target, contents, Waiters::wake);
}

}  // namespace far::testing
