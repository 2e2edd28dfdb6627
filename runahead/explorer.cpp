#include "runahead/explorer.h"

#include <algorithm>

#include "runahead/machine/execute.h"

namespace far::runahead {
namespace {

// In steps.
constexpr std::uint64_t kCostOfRead = 250;
constexpr std::uint64_t kCostOfCodeByte = 20;
constexpr std::uint64_t kCostOfPage = 20;
constexpr std::uint64_t kBytesInStep = 64;
constexpr std::uint64_t kLongestLink = 200;
constexpr std::uint64_t kNearCode = 64;
constexpr std::uint64_t kStepsBetweenChecks = 256;
/// A pass that finds pages faster than this has nothing to learn.
constexpr std::uint64_t kCheapPage = 600;

/// How many pages' worth of steps a pass may be in debt.
constexpr std::uint64_t kPatience = 12;
constexpr unsigned kMostBackOuts = 4;
constexpr std::size_t kMostBookmarks = 512;
/// One run in so many treats no instruction as the end of its chain, to see if that has changed.
constexpr std::uint32_t kReviewPeriod = 16;
constexpr std::size_t kMostBookmarksInReview = 32;
/// A pass costs a round trip, as a miss does.
constexpr std::size_t kFewestBookmarks = 2;

}  // namespace

Ending Explorer::run(const Request& request, const Listener& listener) {
  if (code_.is_full()) {
    code_.clear();
    for (auto& bookmarks : bookmarks_) bookmarks.clear();
  }
  if (std::exchange(last_run_, request.run) != request.run || request.pass == 0) {
    memory_.begin_run();
    lesson_.reset();
  }
  std::vector<Bookmark>& bookmarks = bookmarks_[request.run % kMostRuns];
  used_bookmarks_.clear();
  if (request.pass > 0) std::swap(bookmarks, used_bookmarks_);
  bookmarks.clear();
  const bool is_thorough = request.pass > 0 || request.run % kReviewPeriod == 0;
  memory_.spare_reads_of(is_thorough ? nullptr : &habits_.chain_ends());

  Pass pass = start_pass(request, listener);
  pass.bookmarks = &bookmarks;
  if (request.pass == 0) {
    const std::uint64_t first_step = steps_;
    shortcuts_.start_walk(true);
    walk_ahead(pass, request.registers);
    // A shortcut may be hiding misses.
    if (pass.was_dry && pass.named <= 1) runs_between_lessons_ /= 2;
    const bool is_slow = steps_ - first_step > pass.named * kCheapPage;
    if (++runs_since_lesson_ > runs_between_lessons_ && (is_slow || shortcuts_.has_any()))
      lesson_ = request;
  }
  for (const Bookmark& bookmark : used_bookmarks_) {
    if (may_go_on(pass) && memory_.look_again(bookmark.miss.page)) walk_on(pass, bookmark);
  }
  return {bookmarks.size() >= kFewestBookmarks, !may_go_on(pass) && !pass.has_met_scan,
          static_cast<std::uint16_t>(memory_.pages_touched())};
}

std::uint64_t Explorer::cost() const {
  return steps_ + memory_.source_reads() * kCostOfRead + code_.bytes_decoded() * kCostOfCodeByte +
         memory_.bytes_moved() / kBytesInStep + memory_.pages_touched() * kCostOfPage;
}

Explorer::Pass Explorer::start_pass(const Request& request, const Listener& listener) const {
  const std::uint64_t worth = request.most_steps / std::max(request.most_pages, 1U);
  return {listener,
          nullptr,
          request.most_pages,
          cost() + request.most_steps,
          worth,
          cost() + worth * kPatience};
}

bool Explorer::may_go_on(const Pass& pass) const {
  return pass.named < pass.most_pages && cost() < pass.most_cost && !pass.has_met_scan &&
         !memory_.is_full() && !code_.is_full();
}

// A thread's control block starts with its own address, and has it again two words on.
Value Explorer::find_thread_pointer(std::uint64_t robust_list) {
  constexpr std::uint64_t kAlignment = 64;
  constexpr std::uint64_t kFarthest = 2048;
  for (std::uint64_t below = 0; below <= std::min(kFarthest, robust_list); below += kAlignment) {
    const std::uint64_t block = (robust_list - below) / kAlignment * kAlignment;
    const auto holds_it = [&](std::uint64_t address) {
      const Value word = memory_.load(address, sizeof address, 0);
      return word.is_known() && word.bits == block;
    };
    if (holds_it(block) && holds_it(block + 16)) return Value::of(block);
  }
  return {};
}

void Explorer::walk_ahead(Pass& pass, const Registers& registers) {
  state_ = {};
  std::ranges::transform(registers.general, state_.registers.begin(), Value::of);
  state_.flags = Flags::of_rflags(registers.flags);
  state_.registers[thread_pointer] = find_thread_pointer(registers.robust_list);
  memory_.misses().clear();
  walker_.start();
  Entry* entry = &code_.at(registers.instruction);
  for (unsigned back_outs = 0; entry != nullptr && may_go_on(pass);) {
    entry = walk_a_little(pass, entry);
    const bool is_dry = cost() > pass.due;
    if (entry != nullptr && !is_dry) continue;
    if (pass.bookmarks == nullptr) return;
    entry = walker_.back_out();
    if (++back_outs > kMostBackOuts + pass.named / kMostBackOuts ||
        (is_dry && std::exchange(pass.was_dry, true)))
      return;
    if (is_dry) pass.due = cost() + pass.page_worth * kPatience / 4;
  }
  // From these a later pass would only walk on beyond this one.
  while (entry != nullptr && pass.bookmarks != nullptr && !pass.bookmarks->empty() &&
         steps_ - pass.bookmarks->back().step < kLongestLink) {
    pass.bookmarks->pop_back();
  }
}

Explorer::Entry* Explorer::walk_a_little(Pass& pass, Entry* entry) {
  for (std::uint64_t end = steps_ + kStepsBetweenChecks; entry != nullptr && steps_ < end;) {
    std::size_t place = 0;
    Halt halt = execute(entry->block, place, state_, memory_, &last_values_);
    for (; !memory_.misses().empty(); end = 0) {
      const Miss miss = memory_.misses().back();
      const bool is_named = name_misses(pass);
      if (halt != Halt::at_miss) continue;
      if (is_named) leave_bookmark(pass, miss, *entry, place);
      halt = execute(entry->block, place, state_, memory_, &last_values_);
    }
    if (halt != Halt::at_exit) return nullptr;
    steps_ += entry->block.ops.size();
    entry = walker_.go_on(*entry, steps_);
  }
  return entry;
}

void Explorer::walk_on(Pass& pass, const Bookmark& bookmark) {
  bookmark.snapshot.restore(state_, memory_);
  Entry* entry = bookmark.entry;
  std::size_t place = std::min(bookmark.place, entry->block.ops.size() - 1);
  bool leads_on = false;
  const std::uint64_t stack = state_.registers[rsp].bits;
  bool has_returned = false;
  for (const std::uint64_t end = steps_ + kLongestLink; entry != nullptr && steps_ < end;
       place = 0) {
    // In the same function anew, it is at the next item, which the first pass has seen to.
    if (has_returned &&
        entry->block.start - bookmark.entry->block.start + kNearCode < 2 * kNearCode)
      break;
    steps_ += entry->block.ops.size() - place;
    const Halt halt = execute(entry->block, place, state_, memory_, &last_values_);
    if (!memory_.misses().empty()) {
      const Miss miss = memory_.misses().back();
      if (miss.page == bookmark.miss.page) return;
      const bool is_named = name_misses(pass);
      leads_on = leads_on || is_named;
      if (is_named && halt == Halt::at_miss) leave_bookmark(pass, miss, *entry, place);
    }
    has_returned = has_returned || (entry->block.exit == Block::Exit::function_return &&
                                    state_.registers[rsp].bits > stack);
    entry = halt == Halt::at_exit ? walker_.follow(*entry) : nullptr;
  }
  habits_.on_followed(bookmark.miss.instruction, leads_on);
}

bool Explorer::name_misses(Pass& pass) {
  const std::uint32_t before = pass.named;
  for (const Miss& miss : memory_.misses()) {
    if (!source_.may_be_far(miss.page)) continue;
    const Habits::Sequel sequel =
        pass.bookmarks == nullptr ? Habits::Sequel{} : habits_.on_miss(miss);
    // A scan is left to the prefetchers, which are several times faster at it. Among other misses
    // it is a list that feeds them, and each page that it lacks would cut a run short.
    const bool is_scan = sequel.count > 0 && pass.named <= Habits::kLongestRecord;
    const bool feeds = !is_scan && !habits_.ends_chain(miss.instruction);
    for (int step = 1; step <= sequel.count && feeds; ++step) {
      const PageNumber page{miss.page.index + sequel.stride * step};
      if (!source_.is_present(page)) name(pass, {page, miss.instruction});
    }
    if (!is_scan) name(pass, miss);
    pass.has_met_scan = pass.has_met_scan || is_scan;
  }
  memory_.misses().clear();
  return pass.named > before;
}

void Explorer::name(Pass& pass, const Miss& miss) {
  if (pass.has_met_scan || pass.named == pass.most_pages) return;
  ++pass.named;
  pass.due = std::min(pass.due + pass.page_worth, cost() + pass.page_worth * kPatience);
  walker_.on_miss();
  pass.listener(miss);
}

void Explorer::leave_bookmark(Pass& pass, const Miss& miss, Entry& entry, std::size_t place) {
  const std::size_t most = !habits_.ends_chain(miss.instruction) ? kMostBookmarks
                           : last_run_ % kReviewPeriod == 0      ? kMostBookmarksInReview
                                                                 : 0;
  if (pass.bookmarks == nullptr || pass.bookmarks->size() >= most ||
      !state_.registers[rsp].is_known())
    return;
  pass.bookmarks->push_back({miss, &entry, place, steps_, Snapshot(state_, memory_)});
}

}  // namespace far::runahead
