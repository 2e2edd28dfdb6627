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
    if (!hole.empty() && !layout_.on_unmap(child_, hole)) return Outcome::blocked;
    child_.checked_to = region->first + mapped + hole.size();
  }
  order_stores();
  child_.record.unchecked = false;
  return Outcome::done;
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

bool forks_may_pass(const Process& parent, std::span<Process* const> active) {
  // A fork reaches the gate after its event was read, so its child is known unless that is pending.
  // The tables do not say whose child a process is, but few are ever unchecked.
  return !parent.is_behind() && std::ranges::none_of(active, [&](const Process* other) {
    return other->record.unchecked && &other->job == &parent.job;
  });
}

}  // namespace far
