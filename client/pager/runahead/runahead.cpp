#include "client/pager/runahead/runahead.h"

#include "client/pager/runahead/left_out_pages.h"
#include "client/pager/runahead/presence.h"

namespace far {
namespace {

using namespace std::chrono_literals;

/// A process that misses less often than this between two reviews is not worth an interpreter.
constexpr std::uint32_t kFewestMisses = 64;
constexpr Duration kReviewPeriod = 2s;
constexpr std::uint32_t kMostPasses = 8;
/// Later passes may together name this many times as many pages as the first.
constexpr std::size_t kMostLinks = 3;
constexpr std::size_t kLeastPatience = 256;
constexpr Duration kStepTime = 12ns;
constexpr Duration kLeastHold = 2ms;
constexpr Duration kLongestHold = 40ms;
/// Of a share, for a first pass. A new line is safe from eviction for twice as long.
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
  runahead::Request request;
  Fault fault;
  std::uint8_t section = 0;
  RunaheadPayoff::Plan plan;
  Instant began;
  Instant deadline;
  /// While a pass is under way.
  std::optional<Instant> asked_at;
  bool leads_on = false;
  Pages touched;
  Duration interpreted{};
  /// Another thread has missed meanwhile.
  bool has_company = false;
  std::size_t most_named = 0;
  /// Those before `started` are on their way, and those before `arrived` are in.
  std::vector<PageNumber> named;
  std::size_t started = 0;
  std::size_t arrived = 0;
  std::uint64_t fetched = 0;
};

struct Runahead::State {
  RunaheadPayoff payoff;
  LeftOutPages left_out;
  std::vector<Run> runs;
  std::uint32_t last_run = 0;
  bool has_findings = false;
  std::uint32_t misses_since_review = 0;
  bool is_missing_often = false;
  Instant next_review;
};

void Runahead::on_miss(Process& process, const Fault& fault, bool is_in_stream) {
  const shim::Channel* channel = process.channel();
  Interpreter* interpreter = process.space->interpreter();
  if (channel == nullptr || interpreter == nullptr) return;
  auto& state = process.state<State>();
  const bool is_straggler = state.left_out.on_miss(fault, process.pages, state.payoff);
  for (Run& run : state.runs) run.has_company = true;
  const bool may_run = !is_in_stream && channel->declines_runahead == 0 &&
                       channel->evictor_thread != fault.thread && section_of(process, fault.page);
  if (may_run && state.runs.empty()) state.payoff.note_wait(rhythm_.wait);
  if (may_run && ++state.misses_since_review >= kFewestMisses) state.is_missing_often = true;
  // A profile is to show each miss.
  const bool wants_run = may_run && state.is_missing_often && !process.job.trace;
  if (!wants_run && !process.job.trace) return;
  if (wants_run && state.payoff.sits_out_miss()) return interpreter->stop_sampling();
  const auto registers = interpreter->registers_of(fault.thread, fault.page);
  if (!registers) return;
  process.trace(now_, Traced::missed_at, only(fault.page), registers->instruction);
  correct_presence(process, fault.page);
  if (wants_run && !is_straggler) start(process, fault, *registers);
}

void Runahead::start(Process& process, const Fault& fault, const runahead::Registers& registers) {
  auto& state = process.state<State>();
  const auto is_its_own = [&](const Run& run) { return run.fault.thread == fault.thread; };
  if (state.runs.size() == runahead::kMostRuns || std::ranges::any_of(state.runs, is_its_own) ||
      process.fence.is_coming_home() || process.fence.late_since()) {
    return;
  }
  const std::uint8_t section = *section_of(process, fault.page);
  Section& home = process.job.sections[section];
  const std::uint64_t room = home.share.replaceable().count / kShareOfBudget /
                             home.config.line.count / (state.runs.size() + 1);
  const RunaheadPayoff::Plan plan = state.payoff.on_miss(registers.instruction, room);
  if (plan.depth == 0) return;
  // Beyond this, finding the pages would take longer than missing them.
  const Duration worth = std::min(state.payoff.miss() * plan.depth, kLongestHold / 2);
  const auto most_steps = static_cast<std::uint64_t>(worth / kStepTime);
  Run run{{.run = state.last_run + 1, .most_steps = most_steps, .registers = registers},
          fault,
          section,
          plan,
          now_,
          now_ + std::clamp(worth * 3, kLeastHold, kLongestHold)};
  if (!ask(process, run)) return;
  ++state.last_run;
  fetcher_.hold_waiter(*process.pages.find(fault.page), true);
  ++home.counters.runahead_runs;
  state.runs.push_back(std::move(run));
}

bool Runahead::ask(Process& process, Run& run) const {
  // The first that it names is the page that the thread waits for.
  const std::size_t most =
      run.request.pass == 0 ? run.plan.depth + 1 : run.plan.depth * (kMostLinks + 1);
  if (run.named.size() >= most) return false;
  run.request.most_pages = static_cast<std::uint32_t>(most - run.named.size());
  if (!process.space->interpreter()->ask(run.request)) return false;
  run.most_named = most;
  run.asked_at = now_;
  return true;
}

void Runahead::on_findings(Process& process) {
  // The event may be for an earlier process with this id.
  if (process.space->interpreter() == nullptr) return;
  process.state<State>().has_findings = true;
  process.activate();
}

bool Runahead::has_work(const Process& process) {
  return !process.state<State>().runs.empty() || process.state<State>().has_findings;
}

void Runahead::take(Process& process, const runahead::Findings& findings) const {
  auto& state = process.state<State>();
  const auto run =
      std::ranges::find(state.runs, findings.run, [](const Run& each) { return each.request.run; });
  if (run == state.runs.end() || !run->asked_at) return;
  const std::size_t count = std::min(
      {std::size_t{findings.count}, findings.pages.size(), run->most_named - run->named.size()});
  std::copy_n(findings.pages.begin(), count, std::back_inserter(run->named));
  if (findings.is_last == 0) return;
  const Duration taken = now_ - *std::exchange(run->asked_at, {});
  process.job.sections[run->section].counters.runahead_time += taken;
  const bool was_cut_short = findings.ending.was_cut_short != 0;
  run->interpreted += taken;
  run->touched = std::max(run->touched, Pages{findings.ending.pages_touched});
  run->leads_on = findings.ending.leads_on != 0;
  if (run->request.pass > 0 || count == 0 || (!was_cut_short && !run->plan.tests)) return;
  // The very last before a dead end may be what led there.
  const PageNumber last = findings.pages[was_cut_short ? count - 1 : count / 2];
  if (!is(process, last, &PageEntry::remote) || !section_of(process, last)) return;
  // Stragglers are cheaper than a run until they have cost as much as going over its stretch.
  state.left_out.add(
      {last, run->fault.thread, run->request.registers.instruction,
       std::min<std::uint64_t>(taken / state.payoff.miss(), run->named.size() / 4) + 2,
       kLeastPatience + run->named.size() * 2 * (kMostLinks + 1), was_cut_short});
}

bool Runahead::fetch(Process& process, Run& run, PageNumber page) {
  auto& state = process.state<State>();
  if (!is(process, page, &PageEntry::remote) || state.left_out.contains(page)) return true;
  const std::optional<std::uint8_t> section = section_of(process, page);
  if (!section) return true;
  Section& home = process.job.sections[*section];
  const PageRange line =
      block_around(page, home.config.line).within(process.regions.find(page)->range);
  const PageRange range = run_around(process, line, page, std::mem_fn(&PageEntry::absent));
  if (!home.share.can_spare(range.size()) || process.job.is_at_ceiling(range.size())) {
    home.share.want(range.size() * (run.named.size() - run.started));
    return home.share.exhausted() || process.fence.late_since() ||
           slots_.is_full(process.job, process);
  }
  if (!fetcher_.has_plenty_of_buffers(range.size())) return false;
  const std::optional<Pages> fetched = fetcher_.fetch_foreseen(process, range, *section);
  if (!fetched) return false;
  home.counters.runahead_pages += *fetched;
  ++run.fetched;
  state.left_out.on_fetch();
  return true;
}

bool Runahead::is_on_its_way(const Process& process, PageNumber page) const {
  return is(process, page, &PageEntry::incoming) &&
         fetcher_.is_on_its_way(*process.pages.find(page));
}

void Runahead::release(Process& process, const Run& run) {
  if (is(process, run.fault.page, &PageEntry::incoming))
    fetcher_.hold_waiter(*process.pages.find(run.fault.page), false);
  process.space->wake(only(run.fault.page));
  // The page's own wait has been counted.
  const Duration held =
      std::max(now_ - run.began - process.state<State>().payoff.miss(), Duration{});
  process.job.sections[run.section].counters.stall += held;
  process.job.symptoms.note_wait(held, now_);
}

bool Runahead::advance(Process& process, Run& run) {
  auto& state = process.state<State>();
  while (run.started < run.named.size() && process.fence.may_serve() &&
         fetch(process, run, run.named[run.started])) {
    correct_presence(process, run.named[run.started++]);
  }
  for (; run.arrived < run.started; ++run.arrived) {
    if (is_on_its_way(process, run.named[run.arrived])) break;
  }
  if (now_ < run.deadline) {
    if (run.asked_at || run.arrived < run.named.size() || is_on_its_way(process, run.fault.page))
      return false;
    if (run.leads_on && ++run.request.pass < kMostPasses && ask(process, run)) return false;
  }
  release(process, run);
  if (run.asked_at)
    process.job.sections[run.section].counters.runahead_time += now_ - *run.asked_at;
  // Room was made for all of its pages at once, partly from those that the thread is about to use.
  // Each of those is fetched again, and pushes out another.
  const Pages share = std::max(process.job.sections[run.section].share.replaceable(), Pages{1});
  const std::uint64_t lost =
      std::min(run.fetched, run.fetched * 2 * run.touched.count / share.count);
  // Other threads are slower while the interpreter has one of the cores.
  const Duration cost_to_others = run.has_company ? run.interpreted / 2 : Duration{};
  state.payoff.on_run(run.request.registers.instruction, run.fetched - lost,
                      now_ - run.began + cost_to_others);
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
