#include "tests/pager/simulated_program.h"

// The calls that change a simulated program's address space.
namespace far::testing {
namespace {

using Kind = UserfaultMessage::Kind;
using RequestKind = shim::Request::Kind;

constexpr std::size_t kMostAlive = 4;
constexpr PageRange kDoorbell = PageRange::of(PageNumber{1U << 19U}, Pages{1});

UserfaultMessage message_about(Kind kind, PageRange range) {
  return {.kind = kind, .words = {range.first.address(), range.end.address()}};
}

}  // namespace

void SimulatedProgram::begin_call(Thread& thread, bool libc) {
  if (!libc && !last_served_.empty() && world_.one_in(4)) {
    const PageRange cached = PageRange::of(PageNumber::containing(last_served_.back()), Pages{1});
    if (is_unclaimed(cached)) return vacate(thread, cached);
  }
  PageRange range = random_range();
  if (world_.one_in(2))
    range = PageRange::of(likely_address(), range.size()).within(kernel.whole());
  const bool reused = claims(range).front().vacating > 0;
  if (reused) range = kernel.first_area_of(range.within(PageRange::of(range.first, Pages{8})));
  const PageRange area = kernel.first_area_of(range);
  if (!is_unclaimed(range)) return;
  if (!kernel[range.first].mapped() && libc) return map(thread, area);

  const std::uint64_t call = world_.pick(world_.scenario.steady ? 5 : 12);
  if (call < 2 && libc) return map(thread, range);
  if ((call == 2 || (reused && call < 6))) return vacate(thread, range);
  if (!kernel[range.first].mapped()) return;
  if (call == 3 || call == 4) return discard(thread, area, libc);
  if (call >= 5 && call <= 8) return remap(thread, area, libc);
  if (call == 9) return grow(thread, area, libc);
  if (call == 10) return advise(thread, area);
  if (call == 11 && world_.one_in(2)) return fork(thread, libc);
}

PageNumber SimulatedProgram::likely_address() {
  // An address that has just been freed is the one that the kernel gives out next.
  const auto freed = std::ranges::find_if(claims_, &Claim::vacating);
  if (freed == claims_.end()) return random_range().first;
  return kernel.whole().first + Pages{static_cast<std::uint64_t>(freed - claims_.begin())};
}

void SimulatedProgram::claim(PageRange range) {
  for (Claim& claim : claims(range)) claim.changing = true;
}

void SimulatedProgram::claim_for_children_too(PageRange range) {
  for (Claim& claim : claims(range)) claim.changing = claim.either_way = true;
  for (SimulatedProgram* child : unborn_children_) child->claim_for_children_too(range);
}

void SimulatedProgram::note_change(PageRange range) {
  unsettled_.push_back(range);
  for (SimulatedProgram* child : unborn_children_) {
    for (Claim& claim : child->claims(range)) claim.contested = true;
  }
}

void SimulatedProgram::note_growth(PageRange more, bool libc) {
  const bool unseen = !libc || claims({more.first - Pages{1}, more.first}).front().grew_unseen;
  for (Claim& claim : claims(more)) claim.grew_unseen = unseen;
}

void SimulatedProgram::contest_if_raced(bool libc) {
  has_unsettled_raw_call_ = has_unsettled_raw_call_ || !libc;
  if (++unsettled_calls_ < 2 || !has_unsettled_raw_call_) return;
  for (const PageRange range : unsettled_) {
    for (Claim& claim : claims(range)) claim.contested = true;
  }
}

void SimulatedProgram::on_settled() {
  if (!kernel.check_quiet().ok()) return;
  unsettled_.clear();
  unsettled_calls_ = 0;
  has_unsettled_raw_call_ = false;
}

void SimulatedProgram::release(Thread& thread, PageRange range) {
  thread.then([=, this] {
    for (Claim& claim : claims(range)) claim.changing = claim.either_way = false;
  });
}

void SimulatedProgram::deliver(Thread& thread,
                               const std::function<std::shared_ptr<SimulatedEvent>()>& event) {
  const auto begun = std::make_shared<std::shared_ptr<SimulatedEvent>>();
  thread.then([=, this] { kernel.queue_event(*begun = event()); });
  thread.steps.emplace_back([=] { return (*begun)->read; });
  thread.then([this] { kernel.end_event(); });
}

void SimulatedProgram::raise(Thread& thread, const UserfaultMessage& message) {
  deliver(thread, [event = kernel.begin_event(message)] { return event; });
}

void SimulatedProgram::request(Thread& thread, shim::Request request) {
  shim::Channel& channel = evictor->channel();
  thread.then([=, this, &channel] {
    world_.trace(kernel.identity, "request", request.range);
    channel.request = request;
    ++channel.asked;
  });
  deliver(thread, [this] { return kernel.begin_event(message_about(Kind::remove, kDoorbell)); });
  thread.steps.emplace_back([&channel] { return channel.answered == channel.asked; });
}

bool SimulatedProgram::is_vacating(PageRange range) {
  return std::ranges::any_of(claims(range), &Claim::vacating);
}

void SimulatedProgram::vacate(Thread& thread, PageRange range) {
  world_.trace(kernel.identity, "munmap", range);
  const bool registered = std::ranges::any_of(
      kernel[range], [](const SimulatedPage& page) { return page.area.registered; });
  if (!registered) return;
  note_change(range);
  world_.saw("an address is freed again before its first event ends", is_vacating(range));
  for (PageNumber page = range.first; page < range.end; ++page) {
    Claim& claim = claims(PageRange::of(page, Pages{1})).front();
    ++claim.vacating;
    kernel[page] = {};
  }
  if (world_.one_in(3)) thread.preempted_until = world_.within(std::chrono::milliseconds(5));
  raise(thread, message_about(Kind::unmap, range));
  thread.then([=, this] {
    for (Claim& claim : claims(range)) --claim.vacating;
  });
}

void SimulatedProgram::map(Thread& thread, PageRange range) {
  world_.saw("mmap reuses an address before its event", is_vacating(range));
  world_.saw("MAP_FIXED replaces a mapping", !is_gap(range));
  vacate(thread, range);
  world_.trace(kernel.identity, "mmap", range);
  claim_for_children_too(range);
  // Where touches are few, this is what gives the calls remote pages to lose.
  const bool populated = !world_.scenario.steady && world_.pick(80) > world_.scenario.touch_percent;
  const Area area{.number = static_cast<std::uint8_t>(1 + world_.pick(2))};
  for (SimulatedPage& page : kernel[range]) {
    const std::uint64_t content = populated ? world_.unique_content() : 0;
    page = {.area = area, .present = populated, .content = content, .expected = content};
  }
  request(thread, {populated ? RequestKind::track_populated : RequestKind::track,
                   static_cast<std::uint32_t>(world_.pick(4)), range, world_.scenario.owner});
  thread.then([=, this] {
    for (Claim& claim : claims(range)) claim.contested = claim.grew_unseen = false;
  });
  release(thread, range);
}

void SimulatedProgram::discard(Thread& thread, PageRange range, bool libc) {
  if (kernel[range.first].area.locked) return;
  const bool lazily = !libc && world_.one_in(2);
  world_.trace(kernel.identity, lazily ? "MADV_FREE" : "MADV_DONTNEED", range);
  claim_for_children_too(range);
  note_change(range);
  if (libc) {
    evictor->channel().discard_first = range.first.index;
    evictor->channel().discard_end = range.end.index;
  }
  const std::uint64_t number = world_.unique_number();
  discards_.insert(number);
  raise(thread, message_about(Kind::remove, range));
  thread.then([this, &thread] {
    using namespace std::chrono_literals;
    if (world_.one_in(2)) thread.preempted_until = world_.within(world_.one_in(8) ? 300ms : 2ms);
  });
  thread.then([=, this] {
    world_.trace(kernel.identity, "pages go", range);
    for (SimulatedPage& page : kernel[range]) {
      world_.saw("a discard takes a page that was just copied in",
                 !lazily && page.present && page.content != page.expected);
      if (!lazily) page = {.area = page.area};
      page.freed = lazily;
    }
    discards_.erase(number);
  });
  release(thread, range);
}

void SimulatedProgram::grow(Thread& thread, PageRange range, bool libc) {
  const PageNumber end = kernel.first_area_of({range.first, kernel.whole().end}).end;
  const PageRange more = PageRange::of(end, Pages{1 + world_.pick(32)});
  const PageRange last{end - Pages{1}, end};
  const Area area = kernel[last.first].area;
  if (!is_gap(more) || !is_unclaimed(last) || area.locked) return;
  world_.trace(kernel.identity, "grow", more);
  world_.saw("a mapping grows with no event", !libc);
  claim({last.first, more.end});
  for (SimulatedPage& page : kernel[more]) page = {.area = area};
  note_growth(more, libc);
  if (libc) request(thread, {RequestKind::extend, 0, more});
  release(thread, {last.first, more.end});
}

void SimulatedProgram::remap(Thread& thread, PageRange source, bool libc) {
  const Area area = kernel[source.first].area;
  const bool keep_source = world_.one_in(4);
  const bool grows = !keep_source && !area.locked;
  const bool shrinks = !keep_source && world_.one_in(3);
  const Pages size = shrinks
                         ? Pages{1 + world_.pick(source.size().count)}
                         : source.size() + Pages{grows && world_.one_in(3) ? world_.pick(32) : 0};
  const PageRange moved = source.within(PageRange::of(source.first, size));
  const PageRange target = PageRange::of(likely_address(), size);
  if (target.end > kernel.whole().end || target.overlaps(source) || !is_unclaimed(target)) {
    return;
  }
  world_.saw("mremap reuses an address before its event", is_vacating(target));
  world_.saw("MREMAP_FIXED replaces a mapping", !is_gap(target));
  vacate(thread, target);
  world_.trace(kernel.identity, "mremap from", source);
  world_.trace(kernel.identity, "mremap to", target);
  claim(target);
  note_change(source);
  note_change(PageRange::of(target.first, std::max(size, source.size())).within(kernel.whole()));
  for (std::size_t index = 0; index < moved.size().count; ++index) {
    claims(target)[index].contested |= claims(moved)[index].contested;
    claims(target)[index].grew_unseen = claims(moved)[index].grew_unseen;
  }
  std::ranges::fill(kernel[target], SimulatedPage{.area = area});
  std::ranges::copy(kernel[moved], kernel[target].begin());
  const PageRange reported = world_.scenario.quirks.overstates_remaps ? source : moved;
  world_.saw("a remap is overstated", reported != moved);
  // What a neighbour has gained with no event looks like the rest of this mapping.
  const PageRange overstated{target.end, target.first + std::max(size, reported.size())};
  for (PageNumber page = overstated.first; page < overstated.within(kernel.whole()).end; ++page) {
    Claim& neighbour = claims(PageRange::of(page, Pages{1})).front();
    neighbour.contested |= neighbour.grew_unseen;
  }
  raise(thread, {.kind = Kind::remap,
                 .words = {source.first.address(), target.first.address(), reported.length()}});
  if (world_.saw("MREMAP_DONTUNMAP keeps its source", keep_source)) {
    claim(source);
    for (SimulatedPage& page : kernel[source]) {
      page = {.area = area};
      page.area.locked = false;
    }
    release(thread, source);
  } else {
    if (moved != source) vacate(thread, {moved.end, source.end});
    vacate(thread, moved);
  }
  const PageRange more{target.first + moved.size(), target.end};
  note_growth(more, libc);
  if (libc) request(thread, {RequestKind::extend, 0, more});
  release(thread, target);
}

void SimulatedProgram::advise(Thread& thread, PageRange range) {
  const auto flag = world_.one_in(2) ? &Area::wipe_on_fork : &Area::dont_fork;
  const bool set = world_.one_in(2);
  world_.trace(kernel.identity, "fork advice", range);
  claim_for_children_too(range);
  for (SimulatedPage& page : kernel[range]) page.area.*flag = set;
  release(thread, range);
}

void SimulatedProgram::fork(Thread& thread, bool libc) {
  if (!libc) return copy_to_child(thread, false);
  request(thread, {RequestKind::extend});
  // The fork's steps go before the one that unlocks.
  thread.then([this, &thread] {
    const auto unlock = thread.steps.back();
    thread.steps.pop_back();
    copy_to_child(thread, true);
    thread.steps.push_back(unlock);
  });
}

void SimulatedProgram::copy_to_child(Thread& thread, bool libc) {
  const auto is_alive = [](const auto& program) { return program->kernel.alive; };
  if (static_cast<std::size_t>(std::ranges::count_if(all_, is_alive)) >= kMostAlive) return;
  SimulatedProgram& child = *all_.emplace_back(std::make_unique<SimulatedProgram>(world_, all_));
  world_.trace(kernel.identity, "fork", PageRange::of(PageNumber{child.kernel.identity}, Pages{}));
  world_.saw(libc ? "fork through libc" : "raw fork");
  world_.saw("a raw fork's child forks", !evictor);
  world_.saw("fork in mid-task", evictor && evictor->in_task());
  for (const SimulatedPage& page : kernel[kernel.whole()].subspan(1)) {
    if (page.present || page.expected == 0) continue;
    world_.saw("fork wipes a remote page", page.area.wipe_on_fork);
    world_.saw("fork leaves out a remote page", page.area.dont_fork);
  }
  child.kernel.copy_from_parent(kernel);
  contest_if_raced(libc);
  for (std::size_t index = 1; index < claims_.size(); ++index) {
    Claim& inherited = child.claims_[index];
    inherited.changing = inherited.either_way = claims_[index].either_way;
    inherited.contested = claims_[index].contested;
    inherited.grew_unseen = claims_[index].grew_unseen;
  }
  world_.saw("a fork races an unmap", is_vacating(kernel.whole()));
  child.unborn = true;
  unborn_children_.push_back(&child);
  ++kernel.forks_under_way;
  raise(thread, {.kind = Kind::fork, .words = {child.kernel.identity}});
  thread.then([this, &child] {
    kernel.forks_at_gate.push_back(child.kernel.identity);
    kernel.gate_became_readable = true;
  });
  thread.steps.emplace_back([this, &child] {
    return std::ranges::count(kernel.forks_at_gate, child.kernel.identity) == 0;
  });
  thread.then([=, this, &child] {
    --kernel.forks_under_way;
    std::erase(unborn_children_, &child);
    child.start_as_child(libc);
  });
}

void SimulatedProgram::start_as_child(bool libc) {
  is_child = true;
  unborn = false;
  // Where the child has no mapping there is nothing to be unsure of, and it may map something.
  for (PageNumber page = kernel.whole().first + Pages{1}; page < kernel.whole().end; ++page) {
    Claim& claim = claims(PageRange::of(page, Pages{1})).front();
    if (!kernel[page].mapped()) claim.changing = claim.either_way = false;
  }
  started_ = !libc;
  if (!libc) return;
  Thread& thread = threads_.front();
  thread.last_progress = world_.now();
  thread.steps.emplace_back(
      [this, &thread] { return kernel.reach(thread.number, SimulatedKernel::kIdentityPage); });
  thread.then([this] {
    token = kernel[SimulatedKernel::kIdentityPage].content;
    if (token == 0) throw Error("process {} found no token", kernel.identity);
    wants_connection = true;
  });
}

}  // namespace far::testing
