#include "client/pager/runahead/runahead.h"

#include <random>

#include "client/pager/runahead/left_out_pages.h"

namespace far {
namespace {

using namespace std::chrono_literals;

/// A process that misses less often than this between two reviews is not worth an interpreter.
constexpr std::uint32_t kFewestMisses = 64;
constexpr Duration kReviewPeriod = 2s;
constexpr std::size_t kMostRuns = 8;
/// One in so many goes without a run, so that the time of a plain miss stays known.
constexpr std::uint32_t kPlainMissPeriod = 32;
/// The part of a miss that passes in the kernel, where the worker does not see it.
constexpr Duration kFaultTime = 8us;
constexpr Duration kStepTime = 4ns;
constexpr Duration kLeastHold = 2ms;
constexpr Duration kLongestHold = 40ms;
/// Of a share, for all of a process's runs. A new line is safe from eviction for twice as long.
constexpr std::uint64_t kShareOfBudget = 64;
constexpr Pages kLongestLine{32};
constexpr std::size_t kMostFindingsInRound = 32;

/// The section of a page that is on a node, and that may be fetched ahead of need.
std::optional<std::uint8_t> section_of(const Process& process, PageNumber page) {
  const Region* region = process.regions.find(page);
  if (region == nullptr || region->traits.undecidable) return {};
  const SectionConfig& config = process.job.sections[region->traits.section].config;
  if (config.prefetch == "none" || config.line > kLongestLine) return {};
  return region->traits.section;
}

bool is(const Process& process, PageNumber page, bool (PageEntry::*state)() const) {
  const PageEntry* entry = kUserSpace.contains(page) ? process.pages.find(page) : nullptr;
  return entry != nullptr && (entry->*state)();
}

}  // namespace

struct Runahead::Run {
  std::uint32_t number = 0;
  Fault fault;
  std::uint8_t section = 0;
  std::uint64_t instruction = 0;
  RunaheadPayoff::Plan plan;
  Instant began;
  Instant deadline;
  bool has_heard_all = false;
  /// Those before `started` are on their way, and those before `arrived` are in.
  std::vector<runahead::Miss> named;
  std::size_t started = 0;
  std::size_t arrived = 0;
  std::uint64_t fetched = 0;
};

struct Runahead::State {
  RunaheadPayoff payoff;
  LeftOutPages left_out;
  std::vector<Run> runs;
  std::uint32_t last_run = 0;
  std::uint32_t chances = 0;
  bool has_findings = false;
  std::uint32_t misses_since_review = 0;
  bool is_missing_often = false;
  Instant next_review;
  std::minstd_rand random;
};

Duration Runahead::plain_miss() const { return rhythm_.plain_wait + kFaultTime; }

void Runahead::on_miss(Process& process, const Fault& fault, bool is_in_stream) {
  const shim::Channel* channel = process.channel();
  Interpreter* interpreter = process.space->interpreter();
  if (channel == nullptr || interpreter == nullptr) return;
  auto& state = process.state<State>();
  state.left_out.on_miss(fault.page, process.pages, state.payoff);
  const bool may_run = !is_in_stream && channel->declines_runahead == 0 &&
                       channel->evictor_thread != fault.thread && section_of(process, fault.page);
  if (may_run && ++state.misses_since_review >= kFewestMisses) state.is_missing_often = true;
  const bool wants_run = may_run && state.is_missing_often;
  if (!wants_run && !process.job.trace) return;
  const auto registers = interpreter->registers_of(fault.thread, fault.page);
  if (!registers) return;
  process.trace(now_, Traced::missed_at, only(fault.page), registers->instruction);
  if (wants_run) start(process, fault, *registers);
}

void Runahead::start(Process& process, const Fault& fault, const runahead::Registers& registers) {
  auto& state = process.state<State>();
  const auto is_its_own = [&](const Run& run) { return run.fault.thread == fault.thread; };
  if (state.runs.size() == kMostRuns || std::ranges::any_of(state.runs, is_its_own) ||
      process.fence.is_coming_home() || process.fence.late_since() ||
      ++state.chances % kPlainMissPeriod == 0) {
    return;
  }
  const std::uint8_t section = *section_of(process, fault.page);
  Section& home = process.job.sections[section];
  const std::uint64_t room = home.share.replaceable().count / kShareOfBudget /
                             home.config.line.count / (state.runs.size() + 1);
  const RunaheadPayoff::Plan plan = state.payoff.on_miss(registers.instruction, plain_miss(), room);
  if (plan.depth == 0) return;
  // Beyond this, finding the pages would take longer than missing them.
  const Duration worth = std::min(plain_miss() * plan.depth, kLongestHold / 2);
  // The first that it names is the page that the thread waits for.
  if (!process.space->interpreter()->ask({++state.last_run, plan.depth + 1,
                                          static_cast<std::uint64_t>(worth / kStepTime),
                                          registers})) {
    return;
  }
  fetcher_.hold(process, fault.page);
  ++home.counters.runahead_runs;
  state.runs.push_back({state.last_run, fault, section, registers.instruction, plan, now_,
                        now_ + std::max(worth * 2, kLeastHold)});
}

void Runahead::on_findings(Process& process) {
  process.state<State>().has_findings = true;
  process.activate();
}

bool Runahead::has_work(const Process& process) {
  return !process.state<State>().runs.empty() || process.state<State>().has_findings;
}

void Runahead::take(Process& process, const runahead::Findings& findings) const {
  auto& state = process.state<State>();
  const auto run = std::ranges::find(state.runs, findings.run, &Run::number);
  if (run == state.runs.end() || run->has_heard_all) return;
  const std::size_t count = std::min({std::size_t{findings.count}, findings.misses.size(),
                                      run->plan.depth + 1 - run->named.size()});
  std::copy_n(findings.misses.begin(), count, std::back_inserter(run->named));
  if (findings.is_last == 0) return;
  run->has_heard_all = true;
  process.job.sections[run->section].counters.runahead_time += now_ - run->began;
  // One of the last, since those are the least likely to be needed.
  if (!run->plan.tests || count == 0 || !state.left_out.has_room_for(run->instruction)) return;
  const PageNumber page = findings.misses[state.random() % count].page;
  if (is(process, page, &PageEntry::remote) && section_of(process, page)) {
    state.left_out.add(page, run->instruction, run->plan.depth);
  }
}

bool Runahead::fetch(Process& process, Run& run, const runahead::Miss& miss) {
  auto& state = process.state<State>();
  if (!is(process, miss.page, &PageEntry::remote) || state.left_out.contains(miss.page))
    return true;
  const std::optional<std::uint8_t> section = section_of(process, miss.page);
  if (!section) return true;
  Section& home = process.job.sections[*section];
  const PageRange line =
      block_around(miss.page, home.config.line).within(process.regions.find(miss.page)->range);
  const PageRange range = run_around(process, line, miss.page, std::mem_fn(&PageEntry::absent));
  if (!home.share.can_spare(range.size()) || process.job.is_at_ceiling(range.size())) {
    home.share.want(range.size() * (run.named.size() - run.started));
    return home.share.exhausted() || process.fence.late_since() || slots_.is_full(process.job);
  }
  if (!fetcher_.has_plenty_of_buffers(range.size())) return false;
  const std::optional<Pages> fetched = fetcher_.fetch_foreseen(process, range, *section);
  if (!fetched) return false;
  home.counters.runahead_pages += *fetched;
  ++run.fetched;
  state.left_out.on_fetch();
  process.trace(now_, Traced::missed_at, only(miss.page), miss.instruction);
  return true;
}

bool Runahead::advance(Process& process, Run& run) {
  while (run.started < run.named.size() && process.fence.may_serve() &&
         fetch(process, run, run.named[run.started])) {
    ++run.started;
  }
  for (; run.arrived < run.started; ++run.arrived) {
    if (fetcher_.is_on_its_way(process, run.named[run.arrived].page)) break;
  }
  if (now_ < run.deadline && !(run.has_heard_all && run.arrived == run.named.size())) return false;
  fetcher_.release(process, run.fault.page);
  if (!run.has_heard_all)
    process.job.sections[run.section].counters.runahead_time += now_ - run.began;
  process.state<State>().payoff.on_run(run.instruction, run.fetched,
                                       std::max(now_ - run.began + kFaultTime, plain_miss()),
                                       plain_miss());
  return true;
}

Instant Runahead::advance(Process& process) {
  auto& state = process.state<State>();
  for (std::size_t heard = 0; state.has_findings && heard < kMostFindingsInRound; ++heard) {
    runahead::Findings findings;
    state.has_findings = process.space->interpreter()->hear(findings);
    if (state.has_findings) take(process, findings);
  }
  Instant due = state.has_findings ? now_ : kNever;
  for (auto run = state.runs.begin(); run != state.runs.end();) {
    const bool is_over = advance(process, *run);
    due = std::min(due, is_over ? now_ : run->deadline);
    run = is_over ? state.runs.erase(run) : run + 1;
  }
  return due;
}

void Runahead::tend(Process& process) const {
  auto& state = process.state<State>();
  if (now_ < state.next_review) return;
  state.next_review = now_ + kReviewPeriod;
  state.is_missing_often = std::exchange(state.misses_since_review, 0) >= kFewestMisses;
  if (Interpreter* interpreter = process.space->interpreter()) interpreter->release_unused();
}

}  // namespace far
