#include "preload/loops/staged_run.h"

#include "preload/rows/batches.h"

namespace far::shim::loops {
namespace {

using far::loops::Window;

/// A loop may end early, so its first strips are short.
constexpr std::int64_t kShortestStrip = 64;
constexpr std::int64_t kLongestStrip = 16384;
/// Enough to hide a round trip.
constexpr std::size_t kLinesInStrip = 768;

std::uint64_t address_of(const std::byte* bytes) { return reinterpret_cast<std::uintptr_t>(bytes); }

/// Calls `visit(address, length, bytes before it)` for the part in each line.
template <typename Visit>
void for_each_piece(std::uint64_t address, std::size_t size, Visit visit) {
  for (std::size_t done = 0, length = 0; done < size; done += length) {
    length = std::min(size - done, kLine - (address + done) % kLine);
    visit(address + done, length, done);
  }
}

}  // namespace

void StagedRun::enter(Loop& loop, rows::LineLink link, HeldSignals signals, bool is_start) {
  const bool is_other = std::exchange(loop_, &loop) != &loop;
  if (is_other) {
    std::fill_n(trails_.begin(), loop.site_count, Trail{});
    scouting_.reset(loop.site_count);
    ticks_planned_ = 0;
  }
  if (is_other || is_start) {
    strip_ = std::clamp(std::min(std::exchange(ticks_planned_, 0) / 4, strip_), kShortestStrip,
                        kLongestStrip);
  }
  is_awake = 1;
  ++stage_.tally.entries;
  signals_ = signals;
  stage_.open(link);
  close_windows();
}

HeldSignals StagedRun::leave() {
  if (store_.is_due) finish_store();
  most_staged_ = std::max(most_staged_, stage_.size());
  stage_.close();
  judge(*loop_, std::exchange(stage_.tally, {}));
  return signals_;
}

std::int64_t StagedRun::plan(std::uint64_t header) {
  if (ticks_planned_ > 0 && most_staged_ < kLinesInStrip)
    strip_ = std::min(strip_ * 2, kLongestStrip);
  if (most_staged_ > 3 * kLinesInStrip) strip_ = std::max(strip_ / 2, std::int64_t{1});
  most_staged_ = 0;
  strip_ = scouting_.plan(*loop_, *this, header, strip_, stage_);
  ticks_planned_ += strip_;
  return strip_;
}

std::uint64_t StagedRun::access(std::size_t index, std::uint64_t address) {
  ++stage_.tally.calls;
  if (store_.is_due) finish_store();
  const Window& window = windows[index];
  if (address - window.first < window.room) return address + window.shift;
  trails_[index].note(address);
  const std::size_t size = loop_->sites[index].size;
  return address % kLine + size <= kLine ? locate(index, address, size)
                                         : access_lines(index, address);
}

std::uint64_t StagedRun::locate(std::size_t index, std::uint64_t address, std::size_t size) {
  const std::uint64_t first = line_of(address);
  const bool may_be_staged = stage_.has_lines_of_page(address);
  Stage::Line* line = may_be_staged ? stage_.find(first) : nullptr;
  if (line == nullptr) line = stage_on_demand(index, first);
  if (line == nullptr) {
    may_be_staged ? open_window(index, first, kLine, 0)
                  : open_window(index, address & -kPageSize, kPageSize, 0);
    return address;
  }
  const std::uint64_t shift = address_of(stage_.bytes_of(*line)) - first;
  const std::uint64_t mask = LineTable::kAllBytes >> (kLine - size) << (address - first);
  const bool is_store = loop_->sites[index].is_store;
  if (is_store) line->changed |= mask, line->known |= mask;
  if ((line->known & mask) != mask) stage_.complete(*line);
  open_window(index, first, kLine, shift);
  // Each store has to be noted.
  if (is_store || line->known != LineTable::kAllBytes) windows[index].room = 0;
  return address + shift;
}

Stage::Line* StagedRun::stage_on_demand(std::size_t index, std::uint64_t line) {
  const Site::Walk walk = loop_->sites[index].walk;
  if (walk < Site::Walk::strided || !stage_.is_away(line)) return nullptr;
  if (walk == Site::Walk::irregular && trails_[index].is_scan()) return nullptr;
  Stage::Line* added = stage_.add(line, walk == Site::Walk::strided);
  if (added == nullptr) return nullptr;
  // No site may go on using that line's memory.
  for (Window& window : std::span(windows).first(loop_->site_count)) {
    if (line - window.first < kPageSize) window.room = 0;
  }
  return added;
}

std::uint64_t StagedRun::access_lines(std::size_t index, std::uint64_t address) {
  const Site& site = loop_->sites[index];
  const auto is_plain = [&](std::uint64_t any) {
    return !stage_.has_lines_of_page(any) &&
           (site.walk < Site::Walk::strided || !stage_.is_away(any));
  };
  if (is_plain(address) && is_plain(address + site.size - 1)) return address;
  if (site.is_store) {
    store_ = {address, index, true};
    close_windows();
    return address_of(stored_.data());
  }
  for_each_piece(
      address, site.size, [&](std::uint64_t piece, std::size_t length, std::size_t done) {
        std::memcpy(&loaded_[done], rows::memory_at(locate(index, piece, length)), length);
      });
  return address_of(loaded_.data());
}

void StagedRun::finish_store() {
  store_.is_due = false;
  for_each_piece(store_.address, loop_->sites[store_.index].size,
                 [&](std::uint64_t piece, std::size_t length, std::size_t done) {
                   std::memcpy(rows::memory_at(locate(store_.index, piece, length)), &stored_[done],
                               length);
                 });
}

void StagedRun::open_window(std::size_t index, std::uint64_t first, std::uint64_t size,
                            std::uint64_t shift) {
  const std::uint64_t length = loop_->sites[index].size;
  windows[index] = {first, length <= size ? size - length + 1 : 0, shift};
  trails_[index].note_window(first, size);
}

void StagedRun::close_windows() {
  for (Window& window : std::span(windows).first(loop_->site_count)) window.room = 0;
}

}  // namespace far::shim::loops
