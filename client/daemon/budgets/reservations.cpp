#include "client/daemon/budgets/reservations.h"

#include "base/text.h"

namespace far {

void Reservations::update(const Wishes& wishes) {
  const auto reserve_of = [&](const Job& job) {
    const auto wish = wishes.find(&job);
    return std::max(job.record.reserved, wish == wishes.end() ? Pages{} : wish->second);
  };
  Pages reserved;
  // A local page may still have its slot, so this is the most that the other jobs can hold.
  Pages others;
  for (Job* job : pager_.jobs().all()) {
    job->quota.bill_reserve(reserve_of(*job));
    reserved += reserve_of(*job);
    if (reserve_of(*job) == Pages{}) others += job->used();
  }
  Pages total;
  if (reserved > Pages{}) {
    for (const Process* process : pager_.processes().all()) {
      if (reserve_of(process->job) == Pages{}) others += process->pages.remote();
    }
    total = reserved + std::min(others, store_.leased_slots().beyond(store_.free_slots()));
  }
  if (std::exchange(total_, total) != total) store_.reserve(total);
}

std::optional<std::string> Reservations::why_unmet() const {
  if (missing() == Pages{}) return std::nullopt;
  if (const auto why = store_.why_no_node()) return "no memory node answers: " + *why;
  Bytes free;
  for (const NodeStatus& node : store_.status().nodes) {
    if (node.health != NodeHealth::down && node.drain == DrainState::none) free += node.free;
  }
  // A slab on its way is in neither figure, so this only spares the pool from a hopeless attempt.
  constexpr Bytes kOnTheWay = mib(256);
  if (!store_.full() && to_bytes(missing()) <= free + kOnTheWay) return std::nullopt;
  return fmt::format("the pool is about {} short; reserve less, or add a node",
                     format_size(to_bytes(missing()).beyond(store_.full() ? Bytes{} : free)));
}

}  // namespace far
