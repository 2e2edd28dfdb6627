#include "client/pager/survey.h"

namespace far {
namespace {

constexpr Duration kSettlePeriod = std::chrono::milliseconds(200);
constexpr Pages kMostSurveyed = to_pages(gib(1));

}  // namespace

void Survey::settle(Process& process) const {
  Unknowns& unknowns = process.unknowns;
  if (!process.evicts()) return;
  shim::Channel& channel = *process.channel();
  if (!unknowns.settling.empty() && channel.settled.load() == unknowns.settle_round) {
    unknowns.unsurveyed.add(std::exchange(unknowns.settling, {}));
  }
  if (unknowns.settling.empty() && !unknowns.doubtful.empty() &&
      context_.now >= unknowns.next_settle) {
    unknowns.settling = std::exchange(unknowns.doubtful, {});
    unknowns.next_settle = context_.now + kSettlePeriod;
    unknowns.settle_round = channel.settle_asked.load() + 1;
    channel.settle_asked.store(unknowns.settle_round);
    process.space->nudge();
  }
}

bool Survey::prepare(Process& process) const {
  RangeSet& unsurveyed = process.unknowns.unsurveyed;
  PostedTask& task = process.task;
  if (context_.now < process.unknowns.next_survey) return false;
  while (!unsurveyed.empty() && task.pages < kMostSurveyed && task.runs.size() < shim::kTaskPages) {
    PageRange range = unsurveyed.front();
    const std::optional<PageRange> tracked = process.regions.first_within(range);
    if (tracked) {
      task.runs.push_back(
          tracked->within(PageRange::of(tracked->first, kMostSurveyed - task.pages)));
      task.pages += task.runs.back().size();
      range.end = task.runs.back().end;
    }
    unsurveyed.remove(range);
  }
  return !task.runs.empty();
}

bool Survey::commit(Process& process) {
  const PostedTask& task = process.task;
  if (!process.space->check_quiet().ok()) {
    // The evictor may have looked at mappings that the tables do not show yet.
    process.interrupted = true;
    abandon(process);
    return true;
  }
  std::span<const std::byte> presence = process.channel()->outbox;
  for (PageRange rest : task.runs) {
    while (!rest.empty()) {
      const PageRange part = first_chunk_of(rest);
      adopt_present(process, part, presence.first(part.size().count));
      presence = presence.subspan(part.size().count);
      rest.first = part.end;
    }
  }
  return true;
}

void Survey::adopt_present(Process& process, PageRange range, std::span<const std::byte> presence) {
  const auto is_present = [](std::byte flags) { return (flags & std::byte{1}) != std::byte{}; };
  for_each_run(range, presence, is_present, [&](PageRange present) {
    for_each_run(present, process.pages.entries(present), std::mem_fn(&PageEntry::absent),
                 [&](PageRange run) { context_.residency.adopt(process, run, context_.now); });
  });
}

void Survey::abandon(Process& process) {
  for (const PageRange run : process.task.runs) process.unknowns.unsurveyed.add(run);
}

}  // namespace far
