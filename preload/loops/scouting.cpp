#include "preload/loops/scouting.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <xmmintrin.h>

#include "preload/kernel.h"
#include "preload/rows/batches.h"

namespace far::shim::loops {
namespace {

/// Each follows one more level of indexes or pointers.
constexpr int kMostPasses = 8;
/// For fewer, a pass costs more than their misses.
constexpr std::size_t kFewestLacked = 4;

/// Returns how many bytes it could read before the first that would have faulted.
std::size_t copy_safely(std::span<const iovec> from, std::byte* to, std::size_t size) {
  const iovec target{to, size};
  // Not the process's id, which names no memory once the first thread has ended.
  const long copied =
      kernel::call(SYS_process_vm_readv, kernel::call(SYS_gettid), reinterpret_cast<long>(&target),
                   1, reinterpret_cast<long>(from.data()), std::ssize(from), 0);
  return static_cast<std::size_t>(std::max(copied, 0L));
}

/// The scout computes with wrong values, which must raise no exception and leave no flag.
class QuietArithmetic {
 public:
  QuietArithmetic() { _mm_setcsr(saved_ | _MM_MASK_MASK); }
  QuietArithmetic(QuietArithmetic&&) = delete;
  ~QuietArithmetic() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
};

}  // namespace

void Scouting::reset(std::size_t sites) { std::fill_n(trails_.begin(), sites, Trail{}); }

std::int64_t Scouting::plan(const Loop& loop, Run& run, std::uint64_t header, std::int64_t strip,
                            Stage& stage) {
  const kernel::ErrnoGuard keep_errno;
  const QuietArithmetic quiet;
  loop_ = &loop, run_ = &run, stage_ = &stage, strip_ = strip;
  local_lines_.clear();
  copied_ = 0;
  may_pass_again_ = true;
  for (int pass = 1;; ++pass) {
    run_pass(header);
    // fard would wait for that too, but then copy each of its lines once more.
    if (stage.size() > 0) stage.link().await_prefetch(batch());
    stage.fetch_new();
    if (ticks_of_next_strip_ != 0) break;
    copy_local_lines();
    may_pass_again_ = pass + 1 < kMostPasses && lacked_ >= kFewestLacked;
  }
  prefetch_next_strip();
  return strip_;
}

void Scouting::run_pass(std::uint64_t header) {
  for (std::size_t index = 0; index < loop_->site_count; ++index) {
    views_[index] = {};
    trails_[index].interrupt();
  }
  lacked_ = next_count_ = 0;
  ticks_of_next_strip_ = strip_;
  run_->scout_ticks = 2 * strip_;
  loop_->scout(run_, header);
  stage_->tally.ticks +=
      strip_ + ticks_of_next_strip_ - std::max<std::int64_t>(run_->scout_ticks, 0);
}

const std::byte* Scouting::look(std::size_t index, std::uint64_t address) {
  const Site& site = loop_->sites[index];
  View& view = views_[index];
  ++stage_->tally.calls;
  if (address == 0) return nullptr;
  if (address - view.first >= view.size) {
    Trail& trail = trails_[index];
    trail.note(address);
    const bool by_lines = site.walk == Site::Walk::strided ||
                          (site.walk == Site::Walk::irregular && !trail.is_scan());
    view = by_lines ? view_line(site, line_of(address)) : view_scan(index, address);
    trail.note_window(view.first, view.size);
  }
  if (address + site.size - view.first <= view.size)
    return view.bytes == nullptr ? nullptr : view.bytes + (address - view.first);
  if (view.size == kLine && site.walk >= Site::Walk::strided) {
    for (std::uint64_t more = kLine; more < address - view.first + site.size; more += kLine) {
      view_line(site, view.first + more);
    }
  }
  return nullptr;
}

// The copy faults as a plain load would, so the prefetcher sees the scan.
Scouting::View Scouting::view_scan(std::size_t index, std::uint64_t address) {
  const Site& site = loop_->sites[index];
  const std::uint64_t size = site.walk == Site::Walk::fixed ? kLine : kPageSize;
  const std::uint64_t first = address & -size;
  if (!site.is_followed) return {first, size, nullptr};
  std::byte* const copy = scanned_pages_[index].data();
  ++stage_->tally.system_calls;
  const bool is_copied =
      copy_safely(std::array{iovec{rows::memory_at(first), size}}, copy, size) > 0;
  return {first, size, is_copied ? copy : nullptr};
}

Scouting::View Scouting::view_line(const Site& site, std::uint64_t line) {
  const bool is_away = stage_->is_away(line);
  if (!is_away && !site.is_followed) return {line, kLine, nullptr};
  const auto view_of = [&](auto& table, const LineTable::Line& found) {
    return View{line, kLine, found.known == 0 ? nullptr : table.bytes_of(found)};
  };
  if (const auto* found = stage_->find(line)) return view_of(*stage_, *found);
  if (const auto* found = is_away ? nullptr : local_lines_.find(line))
    return view_of(local_lines_, *found);

  if (run_->scout_ticks < ticks_of_next_strip_) {
    if (is_away && next_count_ < next_lines_.size())
      next_lines_[next_count_++] = rows::memory_at(line);
    return {line, kLine, nullptr};
  }
  // The rest of the stage is for stores, and for what the scout cannot foresee.
  if (stage_->size() >= LineTable::kCapacity * 3 / 4 || local_lines_.is_full()) {
    const std::int64_t left =
        std::exchange(run_->scout_ticks, ticks_of_next_strip_) - ticks_of_next_strip_;
    strip_ = std::max<std::int64_t>(strip_ - left, 1);
    return {line, kLine, nullptr};
  }
  const bool is_added = is_away ? stage_->add(line, site.walk == Site::Walk::strided) != nullptr
                                : (local_lines_.add(line), true);
  if (is_added && site.is_followed && ++lacked_ == 1 && may_pass_again_) {
    // Only the last pass goes on into the next strip.
    run_->scout_ticks -= std::exchange(ticks_of_next_strip_, 0);
  }
  return {line, kLine, nullptr};
}

void Scouting::copy_local_lines() {
  std::array<iovec, 64> places;
  while (copied_ < local_lines_.size()) {
    const auto rest = local_lines_.lines().subspan(copied_);
    const std::size_t count = std::min(rest.size(), places.size());
    for (std::size_t at = 0; at < count; ++at)
      places[at] = {rows::memory_at(rest[at].address), kLine};
    const std::size_t done = copy_safely(std::span(places).first(count),
                                         local_lines_.bytes_of(rest.front()), count * kLine) /
                             kLine;
    for (LineTable::Line& line : rest.first(done)) line.known = LineTable::kAllBytes;
    copied_ += std::min(done + 1, count);
    stage_->tally.system_calls += 1 + done / 4;
  }
}

void Scouting::prefetch_next_strip() {
  if (next_count_ == 0) return;
  rows::Prefetch prefetch(stage_->link(), batch());
  rows::Lookups(stage_->link(), prefetch)
      .run({std::span(next_lines_).first(next_count_), kLine}, 0);
  prefetch.finish();
  stage_->tally.lines_moved += prefetch.asked();
}

}  // namespace far::shim::loops
