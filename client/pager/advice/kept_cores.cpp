#include "client/pager/advice/kept_cores.h"

#include <sys/mman.h>

#include <bitset>

#include "base/log.h"
#include "base/text.h"

namespace far {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeToReadOn = 60s;
constexpr Duration kBufferRetry = 1ms;
constexpr std::size_t kMostCores = 1024;
constexpr std::size_t kMostReadings = 64;

bool has_dumped_core(shim::Channel& channel) {
  unsigned char present = 0;
  ::mincore(channel.dump_tripwire.data(), kPageSize, &present);
  return (present & 1U) != 0 || channel.crash.state != shim::CrashNote::State::none;
}

bool has_started_evicting(const Process& process) {
  return process.fence.has_task() &&
         EvictorLink::task_of(process).kind == shim::Task::Kind::exchange &&
         process.channel()->task.state != shim::Task::State::posted;
}

/// Calls `visit(PageNumber, const std::byte* outbox)` for each page of its task with this outcome.
template <typename Visit>
void for_each_evicted(const Process& process, shim::Outcome outcome, Visit visit) {
  if (!has_started_evicting(process)) return;
  const shim::Channel& channel = *process.channel();
  std::size_t position = 0;
  for (const PageRange run : EvictorLink::task_of(process).runs) {
    for (PageNumber page = run.first; page < run.end; ++page, ++position) {
      if (channel.task.outcomes[position] == outcome)
        visit(page, &channel.outbox[position * kPageSize]);
    }
  }
}

void append(CoreChunk& chunk, CoreChunk::Page page, const std::byte* content) {
  chunk.pages.push_back(page);
  chunk.bytes.append(reinterpret_cast<const char*>(content), kPageSize);
}

}  // namespace

CoreFacts CoreFacts::of(const Process& process) {
  const shim::Channel& channel = *process.channel();
  return {.id = static_cast<std::uint32_t>(channel.crash.mark.id),
          .user = process.job.user,
          .pod = process.job.pod,
          .job = process.job.record.id,
          .pid = channel.crash.pid,
          .command = process.job.command,
          .directory = std::string(channel.crash.directory.view()),
          .mark_page = channel.crash.mark_page,
          .size = process.pages.remote(),
          .running = true,
          .last_move = has_started_evicting(process) ? channel.task.last_move : shim::LastMove{}};
}

void KeptCores::on_exit(Process& process) {
  shim::Channel* channel = process.channel();
  if (channel == nullptr || channel->crash.state == shim::CrashNote::State::whole) return;
  if (process.pages.remote() == Pages{} && !has_started_evicting(process)) return;
  if (channel->crash.mark == shim::CoreMark{} || !has_dumped_core(*channel)) return;
  const std::string lack =
      fmt::format("{}: the core file of process {} lacks {} of far pages", process.job.label,
                  channel->crash.pid, format_size(to_bytes(process.pages.remote())));
  if (time_ == Duration{}) return log::warning("{}, and --keep-cores is 0", lack);
  CoreFacts& facts = keep(process, time_).facts;
  facts.running = false;
  log::info("{}. Within {} s, this completes it: far core {:08x}", lack, time_ / 1s, facts.id);
}

void KeptCores::keep_running(Process& process) { keep(process, kTimeToReadOn); }

KeptCores::Core& KeptCores::keep(Process& process, Duration time) {
  const shim::CoreMark mark = process.channel()->crash.mark;
  release(mark);
  const auto is_users = [&](const Core& core) { return core.facts.user == process.job.user; };
  if (std::ranges::count_if(cores_, is_users) >= std::ptrdiff_t{shim::kMostCoresOfUser}) {
    let_go(std::ranges::find_if(cores_, is_users), "its user has too many newer ones");
  }
  if (cores_.size() >= kMostCores) let_go(cores_.begin(), "there are too many newer ones");

  Core& core = cores_.emplace_back(process.job.quota.account);
  core.mark = mark;
  core.facts = CoreFacts::of(process);
  core.facts.kept_until = now_ + time;
  for_each_evicted(process, shim::Outcome::moved, [&](PageNumber page, const std::byte* content) {
    append(core.chunks[page.rounded_down(kChunkPages)].unstored, {page, Presence::missing},
           content);
    core.facts.size += Pages{1};
  });
  copy_table(process, core);
  for_each_evicted(process, shim::Outcome::unchanged, [&](PageNumber page, const std::byte*) {
    core.chunks[page.rounded_down(kChunkPages)].presence[page.index % kChunkPages.count] =
        Presence::missing;
    core.facts.size += Pages{1};
  });
  core.bill.set(Resource::table_bytes, core.chunks.size() * sizeof(Chunk));
  if (process.job.quota.on_host_nodes)
    core.bill.set(Resource::remote_pages, (process.pages.slots() - process.pages.borrowed()).count);
  return core;
}

void KeptCores::copy_table(const Process& process, Core& core) {
  process.pages.for_each(kUserSpace, [&](PageRange part, std::span<PageEntry> entries) {
    const PageNumber first = part.first.rounded_down(kChunkPages);
    Chunk& chunk = core.chunks[first];
    std::bitset<kChunkPages.count> outdated;
    for (const CoreChunk::Page& page : chunk.unstored.pages) {
      outdated[(page.number - first).count] = true;
    }
    PageNumber page = part.first;
    for (const PageEntry& entry : entries) {
      const std::size_t index = (page - first).count;
      if (entry.slot != Slot::none && !outdated[index] &&
          !core.facts.last_move.source.contains(page)) {
        // A prefetch may have gone in after the dump had passed its place.
        const bool is_unknown = entry.local() ? residency_[entry.line()].ahead
                                              : entry.incoming() || process.survey.contains(page);
        const Presence believed = entry.local() ? Presence::present : Presence::missing;
        chunk.presence[index] = is_unknown ? Presence::unknown : believed;
        chunk.slots[index] = entry.slot;
        store_.retain(entry.slot);
      }
      ++page;
    }
  });
}

std::vector<CoreFacts> KeptCores::list() const {
  std::vector<CoreFacts> all;
  for (const Core& core : cores_) {
    if (!core.facts.running) all.push_back(core.facts);
  }
  return all;
}

shim::Cores KeptCores::of_job(const Job& job) const {
  shim::Cores found;
  for (const CoreFacts& core : list()) {
    if (core.job == job.record.id && core.user == job.user) found.ids.at(found.count++) = core.id;
  }
  return found;
}

KeptCores::CoreIterator KeptCores::find(const shim::CoreMark& mark) {
  return std::ranges::find_if(cores_, [&](const Core& core) { return core.mark.matches(mark); });
}

const CoreFacts* KeptCores::open(const shim::CoreMark& mark) {
  const CoreIterator core = find(mark);
  if (core == cores_.end()) return nullptr;
  core->facts.kept_until = std::max(core->facts.kept_until, now_ + kTimeToReadOn);
  return &core->facts;
}

std::future<CoreChunk> KeptCores::read(const shim::CoreMark& mark, PageNumber from) {
  if (readings_.size() >= kMostReadings) throw Error("fard is reading too many cores; try again");
  Reading& reading = readings_.emplace_back(Reading{.mark = mark});
  const CoreIterator core = find(mark);
  if (core != cores_.end()) {
    if (auto found = core->chunks.lower_bound(from); found != core->chunks.end()) {
      const auto& [first, chunk] = *found;
      reading.answer = chunk.unstored;
      if (++found != core->chunks.end()) reading.answer.next = found->first;
      for (std::size_t index = 0; index < chunk.slots.size(); ++index) {
        if (chunk.slots[index] == Slot::none) continue;
        reading.pages.push_back({first + Pages{index}, chunk.presence[index]});
        reading.slots.push_back(chunk.slots[index]);
      }
    }
  }
  return reading.promise.get_future();
}

void KeptCores::release(const shim::CoreMark& mark) {
  if (const CoreIterator core = find(mark); core != cores_.end()) let_go(core, "");
}

void KeptCores::let_go(CoreIterator core, std::string_view why) {
  if (!why.empty() && !core->facts.running) {
    log::warning("the pages of core {:08x} are no longer kept: {}", core->facts.id, why);
  }
  for (const auto& [first, chunk] : core->chunks) {
    for (const Slot slot : chunk.slots) {
      if (slot != Slot::none) store_.release(slot);
    }
  }
  // Their slots may be reused, even by a core with the same mark.
  for (Reading& reading : readings_) {
    if (reading.mark.matches(core->mark)) reading.mark = {};
  }
  cores_.erase(core);
}

Instant KeptCores::advance() {
  Instant due = kNever;
  for (auto core = cores_.begin(); core != cores_.end();) {
    const CoreIterator current = core++;
    if (current->facts.kept_until <= now_) {
      let_go(current, "their time is up");
    } else {
      due = std::min(due, current->facts.kept_until);
    }
  }
  for (auto reading = readings_.begin(); reading != readings_.end();) {
    reading = advance(*reading) ? readings_.erase(reading) : std::next(reading);
  }
  return readings_.empty() ? due : now_ + kBufferRetry;
}

bool KeptCores::advance(Reading& reading) {
  if (reading.transfer) return false;
  if (find(reading.mark) == cores_.end()) {
    reading.promise.set_exception(
        std::make_exception_ptr(Error("its pages are no longer kept; see fard's log")));
    return true;
  }
  if (reading.slots.empty()) {
    reading.promise.set_value(std::move(reading.answer));
    return true;
  }
  reading.step = std::min(reading.step, reading.slots.size());
  if (!transfers_.has_plenty(Pages{reading.step})) return false;
  reading.transfer = transfers_.take(Pages{reading.step}, Urgency::prefetch);
  if (!reading.transfer) return false;
  store_.fetch(*reading.transfer, std::span(reading.slots).first(reading.step),
               transfers_[*reading.transfer].buffer, Urgency::prefetch);
  return false;
}

bool KeptCores::on_fetched(FetchResult result) {
  const auto reading = std::ranges::find(readings_, std::optional(result.tag), &Reading::transfer);
  if (reading == readings_.end()) return false;
  const std::size_t count = reading->step;
  for (std::size_t index = 0; result.ok && index < count; ++index) {
    append(reading->answer, reading->pages[index],
           transfers_[result.tag].buffer + index * kPageSize);
  }
  if (result.ok || count == 1) {
    if (!result.ok) reading->answer.lost += Pages{1};
    const auto done = static_cast<std::ptrdiff_t>(count);
    reading->pages.erase(reading->pages.begin(), reading->pages.begin() + done);
    reading->slots.erase(reading->slots.begin(), reading->slots.begin() + done);
  }
  reading->step = result.ok ? count * 2 : std::max<std::size_t>(count / 2, 1);
  transfers_.give_back(result.tag);
  reading->transfer.reset();
  return true;
}

void KeptCores::yield_to(const Job& job) {
  const bool at_own_limit = job.quota.slots_left() < kChunkPages;
  const CoreIterator oldest = std::ranges::find_if(
      cores_, [&](const Core& core) { return !at_own_limit || core.facts.user == job.user; });
  if (oldest != cores_.end()) let_go(oldest, "a running job needs their room on the nodes");
}

}  // namespace far
