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
constexpr std::uint64_t kLinesOfProbe = 2;
/// Passes that found nothing, as where the last level is a local table, are seldom tried again.
constexpr unsigned kPlansBetweenTrials = 8;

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

void Scouting::reset(std::size_t sites) {
  std::fill_n(trails_.begin(), sites, Trail{});
  plans_ = 0;
}

std::int64_t Scouting::plan(const Loop& loop, Run& run, std::uint64_t header, std::int64_t strip,
                            Stage& stage) {
  const kernel::ErrnoGuard keep_errno;
  const QuietArithmetic quiet;
  loop_ = &loop, run_ = &run, stage_ = &stage, strip_ = strip;
  local_lines_.clear();
  copied_ = 0;
  // A loop's first strips are too short to tell.
  const bool is_trial = ++plans_ <= kPlansBetweenTrials || plans_ % kPlansBetweenTrials == 0;
  const int most_passes = is_trial ? kMostPasses : useful_passes_;
  if (is_trial) useful_passes_ = 1;
  for (int pass = 1;; ++pass) {
    may_pass_again_ = pass < most_passes && (pass == 1 || lacked_ >= kFewestLacked);
    const std::size_t before = stage.size();
    run_pass(header);
    if (is_trial && stage.size() >= before + kFewestLacked) useful_passes_ = pass;
    stage.fetch_new();
    if (ticks_of_next_strip_ != 0) break;
    copy_local_lines();
  }
  stage.prefetch(std::span(next_lines_).first(next_count_));
  return strip_;
}

void Scouting::run_pass(std::uint64_t header) {
  for (std::size_t index = 0; index < loop_->site_count; ++index) {
    views_[index] = {};
    trails_[index].interrupt();
  }
  lacked_ = next_count_ = last_.line = 0;
  ticks_of_next_strip_ = strip_;
  run_->scout_ticks = 2 * strip_;
  loop_->scout(run_, header);
  stage_->tally.ticks +=
      strip_ + ticks_of_next_strip_ - std::max<std::int64_t>(run_->scout_ticks, 0);
}

const std::byte* Scouting::look(std::size_t index, std::uint64_t address) {
  if (address == 0) return nullptr;
  const Site& site = loop_->sites[index];
  View& view = views_[index];
  ++stage_->tally.calls;
  if (address - view.first >= view.size) {
    const bool is_irregular = site.walk == Site::Walk::irregular;
    if (is_irregular) trails_[index].note(address);
    const bool by_lines =
        is_irregular ? !trails_[index].is_scan() : site.walk == Site::Walk::strided;
    const std::uint64_t size = by_lines || site.walk == Site::Walk::fixed ? kLine : kPageSize;
    const std::uint64_t first = address & -size;
    if (is_irregular) trails_[index].note_window(first, size);
    const bool runs_on = is_irregular && view.bytes != nullptr && first == view.first + kLine;
    view.first = first;
    view.size = size;
    view.bytes = by_lines ? look_at_line(site, first) : look_at_scan(index);
    // A probe that has run through one line would otherwise take a pass for each that follows.
    for (std::uint64_t more = 1;
         by_lines && runs_on && view.bytes == nullptr && more <= kLinesOfProbe; ++more) {
      look_at_line(site, first + more * kLine);
    }
  }
  const std::uint64_t offset = address - view.first;
  if (offset + site.size <= view.size) return view.bytes == nullptr ? nullptr : view.bytes + offset;
  if (view.size == kLine && site.walk >= Site::Walk::strided) {
    for (std::uint64_t more = kLine; more < offset + site.size; more += kLine) {
      look_at_line(site, view.first + more);
    }
  }
  return nullptr;
}

// The copy faults as a plain load would, so the prefetcher sees the scan.
const std::byte* Scouting::look_at_scan(std::size_t index) {
  if (!loop_->sites[index].is_followed) return nullptr;
  const iovec place{rows::memory_at(views_[index].first), views_[index].size};
  std::byte* const copy = scanned_pages_[index].data();
  ++stage_->tally.system_calls;
  return copy_safely({&place, 1}, copy, place.iov_len) > 0 ? copy : nullptr;
}

const std::byte* Scouting::look_at_line(const Site& site, std::uint64_t line) {
  // An element's fields follow each other.
  if (line == last_.line && (last_.is_followed || !site.is_followed)) return last_.bytes;
  last_.line = line;
  last_.is_followed = site.is_followed;
  const bool is_away = stage_->is_away(line);
  if (!is_away && !site.is_followed) return last_.bytes = nullptr;
  const bool is_in_next_strip = run_->scout_ticks < ticks_of_next_strip_;
  if (const auto* found = stage_->has_lines_of_page(line) ? stage_->find(line) : nullptr)
    return last_.bytes = found->known == 0 ? nullptr : stage_->bytes_of(*found);
  if (const auto* found = is_away ? nullptr : local_lines_.find(line))
    return last_.bytes = found->known == 0 ? nullptr : local_lines_.bytes_of(*found);
  if (!is_in_next_strip) {
    want(site, line, is_away);
  } else if (is_away && next_count_ < next_lines_.size()) {
    next_lines_[next_count_++] = rows::memory_at(line);
  }
  return last_.bytes = nullptr;
}

void Scouting::want(const Site& site, std::uint64_t line, bool is_away) {
  // The rest of the stage is for stores, and for what the scout cannot foresee.
  if (stage_->size() >= LineTable::kCapacity * 3 / 4 || local_lines_.is_full()) {
    const std::int64_t left =
        std::exchange(run_->scout_ticks, ticks_of_next_strip_) - ticks_of_next_strip_;
    strip_ = std::max<std::int64_t>(strip_ - left, 1);
    return;
  }
  if (is_away && stage_->add(line, site.walk == Site::Walk::strided) == nullptr) return;
  if (!site.is_followed || !may_pass_again_) return;
  if (!is_away) local_lines_.add(line);
  // Only the last pass goes on into the next strip.
  if (++lacked_ == 1) run_->scout_ticks -= std::exchange(ticks_of_next_strip_, 0);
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

}  // namespace far::shim::loops
