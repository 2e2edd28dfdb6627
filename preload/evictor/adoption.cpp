#include "preload/evictor/adoption.h"

#include <fcntl.h>

#include <cstdlib>

#include "preload/heap/exit_words.h"
#include "preload/proc_file.h"

namespace far::shim {
namespace {

constexpr std::int64_t kShortestPauseMs = 2;
constexpr std::int64_t kChildGraceMs = 100;
constexpr std::int64_t kFirstRecheckMs = 250;
constexpr std::int64_t kLastRecheckMs = 4000;
/// A process that has made this much by raw calls is likely to make more.
constexpr Pages kHabit = to_pages(mib(16));
constexpr Pages kLargestStack = to_pages(mib(16));

struct Pace {
  std::int64_t longest_pause_ms;
  /// The least change that is worth a look.
  Pages change;
  /// After a look, for each of its milliseconds.
  std::int64_t rest_ms;
};
constexpr Pace kUsual{200, to_pages(mib(8)), 100};
constexpr Pace kKeen{16, to_pages(mib(2)), 10};
constinit const Pace* pace = &kUsual;

/// What is adopted no longer merges with its neighbours, and a process may have 65,530 mappings.
Pages least_size_among(std::size_t areas) {
  constexpr std::size_t kMostAreas = 40'000;
  return areas > kMostAreas ? Pages{UINT64_MAX} : to_pages(kib(512)) * (1 + areas / 1024);
}

bool may_be_heap(const SmapsArea& area) {
  // Stacks and the shim's own, what is registered already, and what could not leave anyway.
  constexpr std::array kAgainst{"nh", "gd", "ss", "um", "uw", "ex", "lo"};
  return area.private_anonymous && area.has("wr") &&
         std::ranges::none_of(kAgainst, [&](const char* flag) { return area.has(flag); });
}

}  // namespace

Fd open_statm() { return Fd(::open("/proc/thread-self/statm", O_RDONLY | O_CLOEXEC)); }

std::optional<Pages> read_anonymous(const Fd& statm) {
  std::array<char, 128> letters{};
  const ssize_t size = ::pread(statm.get(), letters.data(), letters.size(), 0);
  if (size <= 0) return {};
  std::string_view words(letters.data(), static_cast<std::size_t>(size));
  take_word(words);
  const Pages resident{leading_number(take_word(words))};
  return resident.beyond(Pages{leading_number(take_word(words))});
}

Adoption::Adoption(bool is_forked_child) {
  if (is_forked_child && pace == &kUsual) {
    next_look_ms_ = kernel::now_ms() + kChildGraceMs;
  } else {
    changed_ms_ = kernel::now_ms();
  }
}

void Adoption::expect_raw_calls() { pace = &kKeen; }

long Adoption::pause_ms() const {
  return std::clamp((kernel::now_ms() - changed_ms_) / 8, kShortestPauseMs, pace->longest_pause_ms);
}

void Adoption::tend(const Connection& connection, Pages spare) {
  const Channel& channel = connection.channel();
  const std::int64_t now = kernel::now_ms();
  if (now < std::max(sampled_ms_ + kShortestPauseMs, next_look_ms_)) return;
  if (channel.findings.count != 0 || channel.task.state == Task::State::done) return;
  sampled_ms_ = now;
  if (!statm_.valid()) statm_ = open_statm();
  const std::optional<Pages> anonymous = read_anonymous(statm_);
  if (!anonymous) return;
  const Pages known{channel.known_pages};
  unknown_ = static_cast<std::int64_t>(anonymous->count - known.count - spare.count);
  const bool differs = std::cmp_greater(std::abs(unknown_ - unknown_at_look_.value_or(0)),
                                        std::max(pace->change, known / 32).count);
  if (differs) changed_ms_ = now;
  // fard's count lags for a moment after a large unmap.
  const bool lasts = std::exchange(differed_, differs) || pace == &kKeen;
  // What was adopted counts as unknown until it is surveyed, so its fall can hide new growth.
  const bool is_due = recheck_ms_ > 0 && now >= found_ms_ + recheck_ms_;
  if (is_due) recheck_ms_ = recheck_ms_ < kLastRecheckMs ? recheck_ms_ * 4 : 0;
  if ((differs && lasts) || is_due || !unknown_at_look_ || posted_count_ > 0) look(connection);
}

void Adoption::check_before_eviction(const Connection& connection) {
  if (posted_count_ > 0) look(connection);
}

void Adoption::check(const SmapsArea& area) const {
  if (!area.has("um") || !area.has("nh")) return;
  const PageRange top{area.range.end - std::min(area.range.size(), kLargestStack), area.range.end};
  for (const PageRange posted : std::span(posted_).first(posted_count_)) {
    exit_words::keep_in_place(posted.within(top));
  }
}

void Adoption::look(const Connection& connection) {
  Findings& findings = connection.channel().findings;
  const bool are_all_taken = findings.count == 0;
  const std::int64_t start = kernel::now_ms();
  const Pages least = least_size_among(std::exchange(areas_, 0));
  decltype(posted_) found{};
  std::size_t count = 0;
  ProcFile smaps("/proc/thread-self/smaps");
  for (SmapsArea area; const std::optional<std::string_view> line = smaps.next_line();) {
    if (!area.read(*line)) continue;
    ++areas_;
    check(area);
    if (count < found.size() && area.range.size() >= least && may_be_heap(area))
      found[count++] = area.range;
  }
  if (!are_all_taken) return;
  // The same again means that fard has refused them, and is asked once more after the next change.
  if (posted_count_ > 0 && found == posted_) count = 0;
  const std::int64_t end = kernel::now_ms();
  next_look_ms_ = end + (end - start) * (count > 0 ? kKeen : *pace).rest_ms;
  posted_ = found;
  posted_count_ = count;
  if (std::exchange(unknown_at_look_, unknown_)) {
    for (const PageRange range : std::span(found).first(count)) adopted_later_ += range.size();
    if (adopted_later_ >= kHabit) expect_raw_calls();
  }
  if (count == 0) return;
  changed_ms_ = found_ms_ = end;
  recheck_ms_ = kFirstRecheckMs;
  findings.ranges = found;
  findings.count = static_cast<std::uint32_t>(count);
  connection.nudge();
}

}  // namespace far::shim
