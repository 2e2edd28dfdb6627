#include "client/pager/child_check.h"

namespace far {
namespace {

/// In one round, so that a child with many mappings does not slow every other process.
constexpr std::size_t kMostProbes = 1024;

/// A length up to `most` at which `holds` stops being true, found in few calls if it is short.
template <typename Holds>
Pages last_that_holds(Pages most, Holds holds) {
  Pages low;
  Pages high{1};
  while (high <= most && holds(high)) low = std::exchange(high, high * 2);
  high = std::min(high, most + Pages{1});
  while (high - low > Pages{1}) {
    const Pages middle = low + (high - low) / 2;
    (holds(middle) ? low : high) = middle;
  }
  return low;
}

}  // namespace

ChildCheck::Outcome ChildCheck::advance() {
  if (child_.record.awaits_parent && !drop_wiped()) return Outcome::blocked;
  while (const auto region = child_.regions.first_within({child_.checked_to, kUserSpace.end})) {
    if (probes_ >= kMostProbes) return Outcome::more_to_do;
    const Pages mapped = mapped_start_of(*region);
    const PageRange hole = mapped == Pages{} ? hole_at_start_of(*region) : PageRange{};
    // An mremap that began during a probe leaves a hole too, and its pages are still wanted.
    if (!hole.empty() && refusal_.ok()) refusal_ = child_.space->check_quiet();
    if (!refusal_.ok()) {
      child_.interrupted = true;
      return Outcome::blocked;
    }
    if (!hole.empty()) layout_.on_unmap(child_, hole);
    child_.checked_to = region->first + mapped + hole.size();
  }
  child_.mirror.edit()->unchecked = false;
  return Outcome::done;
}

bool ChildCheck::drop_wiped() {
  Process* parent = roster_.find_by_identity(child_.record.parent_identity);
  if (parent != nullptr && !parent->gone) {
    if (!parent->space) return false;
    std::future<Wipes>& answer = child_.wipes;
    const bool matters = child_.slots > Pages{};
    if (matters && !answer.valid()) answer = parent->space->find_wipes();
    if (matters && !answer.valid()) return false;
    if ((matters && answer.wait_for(Duration{}) != std::future_status::ready) ||
        parent->is_behind() || !parent->record.changes.empty() ||
        parent->space->check_quiet().code == EAGAIN) {
      child_.interrupted = true;
      return false;
    }
  }
  if (child_.slots > Pages{}) {
    const Wipes wipes = parent == nullptr || parent->gone ? Wipes{} : child_.wipes.get();
    if (!wipes) layout_.give_up_on(child_);
    for (const PageRange range : wipes.value_or(std::vector<PageRange>{})) {
      layout_.discard(child_, range.within(kUserSpace));
    }
  }
  child_.mirror.edit()->awaits_parent = false;
  return true;
}

bool ChildCheck::is_mapped(PageRange range) {
  if (!refusal_.ok()) return false;
  ++probes_;
  const Status status = child_.space->check_registered(range);
  if (status.code != ENOENT) refusal_ = status;
  return status.ok();
}

Pages ChildCheck::mapped_start_of(PageRange region) {
  if (is_mapped(region)) return region.size();
  return last_that_holds(region.size(),
                         [&](Pages size) { return is_mapped(PageRange::of(region.first, size)); });
}

PageRange ChildCheck::hole_at_start_of(PageRange region) {
  if (const auto chunk = child_.pages.first_chunk_from(region.first.rounded_down(kChunkPages))) {
    region.end = std::min(region.end, *chunk + kChunkPages);
  }
  const auto is_hole = [&](PageNumber page) { return !is_mapped(PageRange::of(page, Pages{1})); };
  PageRange hole = PageRange::of(region.first, last_that_holds(region.size(), [&](Pages size) {
                                   return is_hole(region.first + size - Pages{1});
                                 }));
  // The search can step over a small mapping. That gets a region again at its next fault, but its
  // remote pages would be lost and its local ones never leave, so every entry is asked about.
  child_.pages.for_each(hole, [&](PageRange part, std::span<PageEntry>) {
    for (PageNumber page = part.first; page < std::min(part.end, hole.end); ++page) {
      if (!is_hole(page)) hole.end = page;
    }
  });
  return hole;
}

std::vector<Process*> unborn_children_of(const Process& parent, const Roster& roster) {
  std::vector<Process*> children;
  for (const auto& process : roster.processes()) {
    if (process && process->record.parent_identity == parent.record.identity) {
      children.push_back(process.get());
    }
  }
  return children;
}

}  // namespace far
