// The part of Explorer that finds its shortcuts.

#include <algorithm>

#include "runahead/explorer.h"

namespace far::runahead {
namespace {

using Verdict = Shortcuts::Call::Verdict;

constexpr std::uint32_t kPagesInTrial = 12;
constexpr std::size_t kFewestPages = 6;
constexpr std::uint64_t kStepsOfPage = 20'000;
/// In one lesson, since the next run may be waiting.
constexpr std::uint64_t kStepsInLesson = 1'000'000;
/// Of a walk, for a call to be worth a trial.
constexpr std::uint64_t kLeastShare = 100;
/// A trial can fail by chance, so it must do so this often.
constexpr std::uint32_t kMostDoubts = 3;
constexpr std::uint32_t kMostRunsBetweenLessons = 256;

/// Guesses may go other ways, so some pages may differ.
bool are_alike(const std::vector<PageNumber>& full, const std::vector<PageNumber>& short_cut) {
  const auto shared = std::ranges::count_if(
      short_cut, [&](PageNumber page) { return std::ranges::count(full, page) > 0; });
  return static_cast<std::size_t>(shared) * 6 >=
         std::min<std::size_t>(full.size(), kPagesInTrial) * 5;
}

}  // namespace

std::vector<PageNumber> Explorer::try_walk(bool skips) {
  std::vector<PageNumber> pages;
  const Listener listener = [&](const Miss& miss) { pages.push_back(miss.page); };
  memory_.rewind();
  walker_.repeat_guesses();
  shortcuts_.start_walk(skips);
  const std::uint32_t most = skips ? kPagesInTrial : kPagesInTrial * 4 / 3;
  Pass pass = start_pass({.most_pages = most, .most_steps = most * kStepsOfPage}, listener);
  walk_ahead(pass, lesson_->registers);
  return pages;
}

void Explorer::learn_shortcuts() {
  if (!lesson_) return;
  const std::uint64_t first_step = steps_;
  const std::uint64_t most_cost = cost() + kStepsInLesson;
  shortcuts_.begin_lesson();
  const std::vector<PageNumber> full = try_walk(false);
  std::uint64_t walk_steps = steps_ - first_step;
  bool has_tried = false;
  if (full.size() >= kFewestPages) {
    // The program may have moved on to other work.
    doubts_ = shortcuts_.has_any() && !are_alike(full, try_walk(true)) ? doubts_ + 1 : 0;
    has_tried = doubts_ > 0;
    if (doubts_ == kMostDoubts) shortcuts_.forget();
    while (doubts_ == 0 && cost() < most_cost) {
      Shortcuts::Call* call = shortcuts_.costliest(walk_steps / kLeastShare);
      if (call == nullptr) break;
      has_tried = has_tried || call->failures == 0;
      const std::uint64_t before = steps_;
      call->verdict = Verdict::skipped;
      if (are_alike(full, try_walk(true))) {
        walk_steps = steps_ - before;
      } else {
        call->verdict = Verdict::needed;
        ++call->failures;
        try_walk(true);
      }
    }
  }
  runs_between_lessons_ =
      has_tried ? 0 : std::min(runs_between_lessons_ * 2 + 1, kMostRunsBetweenLessons);
  runs_since_lesson_ = 0;
  lesson_.reset();
}

}  // namespace far::runahead
