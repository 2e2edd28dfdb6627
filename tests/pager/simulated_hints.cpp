#include "tests/pager/simulated_program.h"

// The hints of a simulated program. The model ignores all but discards.
namespace far::testing {

bool SimulatedProgram::give_up(PageRange range) {
  const auto is_writable = [](const SimulatedPage& page) {
    return page.mapped() && !page.area.read_only;
  };
  if (range.empty() || range != range.within(kernel.whole()) || !is_unclaimed(range) ||
      !std::ranges::all_of(kernel[range], is_writable)) {
    return false;
  }
  for (SimulatedPage& page : kernel[range]) {
    page.freed = world_.saw("a hint discards a page that is not local", !page.present);
    if (!page.present) continue;
    page.content = page.expected = 0;
    page.scattered.clear();
    page.shared_by_fork = false;
  }
  return true;
}

void SimulatedProgram::give_hints(Thread& thread) {
  using Kind = shim::Hint::Kind;
  // Unpins outnumber pins, or half of the budget would soon be out of play.
  constexpr std::array kKinds{
      Kind::fetch,      Kind::fetch,        Kind::fetch,        Kind::evict,   Kind::cold,
      Kind::keep_local, Kind::stop_keeping, Kind::stop_keeping, Kind::phase,   Kind::normal,
      Kind::random,     Kind::name_part,    Kind::sequential,   Kind::discard, Kind::discard};
  std::vector<shim::Hint> hints(world_.one_in(8) ? 1 + world_.pick(40) : 1);
  for (shim::Hint& hint : hints) {
    hint = {kKinds.at(world_.pick(kKinds.size())), random_range()};
    if (!world_.saw("a hint makes no sense", world_.one_in(16))) continue;
    const auto anywhere = [&] { return PageNumber{world_.pick(UINT64_MAX) >> world_.pick(64)}; };
    hint = {static_cast<Kind>(world_.pick(16)), {anywhere(), anywhere()}};
  }
  shim::HintRing& ring = evictor->channel().hints;
  std::optional<std::uint32_t> place = ring.reserve(static_cast<std::uint32_t>(hints.size()));
  if (!place) return;
  // Other threads come between the reservation and each of these.
  for (shim::Hint& hint : hints) {
    if (hint.kind == Kind::discard && !give_up(hint.range)) hint.kind = Kind::cold;
    thread.then([this, &ring, hint, at = (*place)++] {
      world_.trace(kernel.identity, "hint", hint.range);
      ring.fill(at, hint);
    });
  }
  thread.then([this, &ring] { evictor->nudged = ring.ring() || evictor->nudged; });
}

}  // namespace far::testing
