#include "client/pager/layout/fork_check.h"

namespace far {
namespace {

/// In one round, so that a child with many mappings does not slow every other process.
constexpr std::size_t kMostProbes = 1024;
/// A child that goes straight to exec is not worth evicting.
constexpr Duration kChildGrace = std::chrono::milliseconds(50);

struct ForkState {
  /// A fork of it may be waiting at its gate.
  bool waits_at_gate = false;
  /// While it is unchecked: its parent's fork advice, and how far its regions are known to be
  /// mapped.
  std::future<Wipes> wipes;
  PageNumber checked_to = kUserSpace.first;
};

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

/// One round's questions to the kernel about what a child has mapped.
class Probes {
 public:
  explicit Probes(Process& child) : child_(child) {}

  bool are_used_up() const { return count_ >= kMostProbes; }
  /// Once the kernel has refused one, this round's further answers count for nothing.
  bool were_refused() const { return refused_; }
  Pages mapped_start_of(PageRange region);
  PageRange hole_at_start_of(PageRange region);

 private:
  bool is_mapped(PageRange range);

  Process& child_;
  std::size_t count_ = 0;
  bool refused_ = false;
};

bool Probes::is_mapped(PageRange range) {
  if (refused_) return false;
  ++count_;
  const Status status = child_.fence.check_registered(range);
  refused_ = !status.ok() && status.code != ENOENT;
  return status.ok();
}

Pages Probes::mapped_start_of(PageRange region) {
  if (is_mapped(region)) return region.size();
  return last_that_holds(region.size(),
                         [&](Pages size) { return is_mapped(PageRange::of(region.first, size)); });
}

PageRange Probes::hole_at_start_of(PageRange region) {
  if (const auto chunk = child_.pages.first_chunk_from(region.first.rounded_down(kChunkPages))) {
    region.end = std::min(region.end, *chunk + kChunkPages);
  }
  const auto is_hole = [&](PageNumber page) { return !is_mapped(only(page)); };
  PageRange hole = PageRange::of(region.first, last_that_holds(region.size(), [&](Pages size) {
                                   return is_hole(region.first + size - Pages{1});
                                 }));
  // The search can step over a small mapping. That gets a region again at its next fault, but its
  // remote pages would be lost and its local ones never leave, so every entry is asked about.
  child_.pages.view(hole, [&](PageRange part, std::span<const PageEntry>) {
    for (PageNumber page = part.first; page < std::min(part.end, hole.end); ++page) {
      if (!is_hole(page)) hole.end = page;
    }
  });
  // An mremap that began during a probe leaves a hole too, and its pages are still wanted.
  if (!hole.empty() && !refused_) refused_ = !child_.fence.check_quiet().ok();
  return hole;
}

/// For a parent with no unchecked child. A fork that is still unreported may have the old ones.
void reclaim_witnesses(Process& parent) {
  if (parent.record.witnesses_used > 0 && parent.fence.is_current() &&
      parent.space->clear_witnesses().ok() && parent.space->check_quiet().ok()) {
    parent.mirror.edit()->witnesses_used = 0;
  }
}

void copy_tables(const Process& parent, Process& child) {
  for (Region region : parent.regions.within(kUserSpace)) {
    region.traits.kept_local = false;
    child.regions.assign(region.range, region.traits);
    parent.pages.view(region.range,
                      [&](PageRange part, std::span<const PageEntry>) { child.survey.add(part); });
  }
  child.pages.inherit(parent.pages);
}

}  // namespace

Process& ForkCheck::add_child(const Process& parent, std::unique_ptr<AddressSpace> space) {
  const ProcessRecord& parents = parent.record;
  Process& child = processes_.add(parent.job, std::move(space), parents.identity_page);
  const auto inherit = [&](const Mirror::Edit& record) {
    record->parent_identity = parents.identity;
    record->holder_identity = parents.holder_identity;
    record->holder_is_mapped = parents.holder_is_mapped;
    record->witnesses_used = parents.witnesses_used;
    record->undecidable = parents.undecidable;
    record->tables_lost = parents.tables_lost;
    record->has_undecidable_regions = parents.has_undecidable_regions;
    record->awaits_parent = record->unchecked = true;
  };
  inherit(child.mirror.edit());
  // The kernel answers while the tables are copied.
  if (parent.space && parent.pages.slots() > Pages{}) {
    child.state<ForkState>().wipes = parent.space->find_wipes();
  }
  parent.trace(now_, Traced::forked, {}, child.id);
  copy_tables(parent, child);
  child.survey.inherit(parent.survey, now_ + kChildGrace);
  child.save();
  child.update_bill(0, {});
  return child;
}

Instant ForkCheck::check(Process& child) {
  if (!child.record.unchecked || !child.fence.is_current()) return kNever;
  if (child.record.awaits_parent) {
    const Process* parent = processes_.find_by_identity(child.record.parent_identity);
    if (parent != nullptr && parent->fence.has_ended()) parent = nullptr;
    if (const std::optional<Instant> due = wait_for(parent, child)) return *due;
    drop_wiped(child, parent != nullptr);
  }
  PageNumber& checked_to = child.state<ForkState>().checked_to;
  Probes probes(child);
  while (const auto region = child.regions.first_within({checked_to, kUserSpace.end})) {
    if (probes.are_used_up()) return now_;
    const Pages mapped = probes.mapped_start_of(region->range);
    const PageRange hole = mapped == Pages{} ? probes.hole_at_start_of(region->range) : PageRange{};
    if (probes.were_refused()) return now_ + EventFence::kRetry;
    if (!hole.empty()) mappings_.on_unmap(child, hole);
    checked_to = region->range.first + mapped + hole.size();
  }
  child.mirror.edit()->unchecked = false;
  return kNever;
}

std::optional<Instant> ForkCheck::wait_for(const Process* parent, Process& child) const {
  if (parent == nullptr) return {};
  if (!parent->space) return kNever;
  if (child.pages.slots() > Pages{}) {
    std::future<Wipes>& wipes = child.state<ForkState>().wipes;
    if (!wipes.valid()) wipes = parent->space->find_wipes();
    if (!wipes.valid()) return kNever;
    if (wipes.wait_for(Duration{}) != std::future_status::ready) return now_ + EventFence::kRetry;
  }
  if (parent->fence.is_current() && parent->space->check_quiet().code != EAGAIN) return {};
  return now_ + EventFence::kRetry;
}

void ForkCheck::drop_wiped(Process& child, bool has_parent) {
  if (child.pages.slots() > Pages{}) {
    const Wipes wipes = has_parent ? child.state<ForkState>().wipes.get() : Wipes{};
    if (!wipes) mappings_.give_up_on(child);
    for (const PageRange range : wipes.value_or(std::vector<PageRange>{})) {
      mappings_.discard(child, range.within(kUserSpace));
    }
  }
  child.mirror.edit()->awaits_parent = false;
}

void ForkCheck::on_fork_at_gate(Process& parent) {
  parent.state<ForkState>().waits_at_gate = true;
  parent.activate();
}

Instant ForkCheck::open_gate(Process& parent) {
  // A fork reaches the gate after its event was read, so its child is known unless that is pending.
  bool& waits = parent.state<ForkState>().waits_at_gate;
  if (!waits || parent.fence.is_behind()) return kNever;
  const std::vector<Process*> unborn = processes_.unborn_children_of(parent);
  const auto is_unchecked = [](const Process* child) { return child->record.unchecked; };
  if (std::ranges::any_of(unborn, is_unchecked)) return kNever;
  reclaim_witnesses(parent);
  Result<bool> passed = parent.space->let_fork_pass(unborn);
  if (passed.ok()) waits = *passed;
  return passed.ok() && *passed ? now_ : kNever;
}

bool ForkCheck::has_work(const Process& process) {
  return process.record.unchecked || process.state<ForkState>().waits_at_gate;
}

}  // namespace far
