#include "cli/tune/row_watch.h"

#include <algorithm>
#include <bit>

namespace far::cli {
namespace {

constexpr std::size_t kLinesInPage = kPageSize / kShortestLine.count;
constexpr double kFewestFetches = 16;

}  // namespace

RowWatch::Stay& RowWatch::ask_for(ProcessPage page) {
  Stay& stay = stays_[page];
  stay.was_asked_for = stay.was_asked_for || !stay.object;
  return stay;
}

void RowWatch::on_expected(ProcessPage page) { ask_for(page); }

void RowWatch::on_used(ProcessPage page, shim::RowPart part) {
  // The program can write anything there.
  const std::size_t end = std::min<std::size_t>(part.offset + part.length, kPageSize);
  Stay& stay = ask_for(page);
  stay.row_size = std::clamp<std::size_t>(part.row_size, 1, shim::RowPart::kLongestRow);
  for (std::size_t line = part.offset / kShortestLine.count; line * kShortestLine.count < end;
       ++line) {
    stay.used |= 1ULL << line;
  }
}

void RowWatch::on_fetched(std::uint32_t process, PageRange range, std::size_t object) {
  for (PageNumber page = range.first; page < range.end; ++page) {
    if (shim::is_sampled_for_rows(page)) stays_[{process, page}].object = object;
  }
}

void RowWatch::on_gone(std::uint32_t process, PageRange range) {
  const auto end = stays_.lower_bound({process, range.end});
  for (auto at = stays_.lower_bound({process, range.first}); at != end; at = stays_.erase(at)) {
    count(at->second);
  }
}

void RowWatch::count(const Stay& stay) {
  if (!stay.object) return;
  Tally& tally = tallies_[*stay.object];
  ++tally.fetches;
  // What is expected and then not gathered was prefetched for plain loads.
  if (!stay.was_asked_for || stay.used == 0) return;
  ++tally.for_rows;
  tally.used += std::popcount(stay.used) / double{kLinesInPage};
  ++tally.by_row_size[stay.row_size];
}

std::optional<tuning::RowUse> RowWatch::use_of(std::size_t object) const {
  const auto found = tallies_.find(object);
  if (found == tallies_.end() || found->second.for_rows < kFewestFetches) return {};
  const Tally& tally = found->second;
  auto median = tally.by_row_size.begin();
  for (double below = median->second; below <= tally.for_rows / 2;) below += (++median)->second;
  return tuning::RowUse{.size = Bytes{median->first},
                        .of_page = tally.used / tally.for_rows,
                        .of_fetches = tally.for_rows / tally.fetches};
}

}  // namespace far::cli
