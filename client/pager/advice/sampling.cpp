#include "client/pager/advice/sampling.h"

#include "client/pager/fetch/work_queue.h"

namespace far {
namespace {

using namespace std::chrono_literals;

/// Turns go in batches, since each wakes the evictor and a node.
constexpr Duration kShortestPause = 6ms;
constexpr Duration kLongestPause = 200ms;
constexpr Duration kLongestSilence = 3s;
/// gRPC carries this many in one reply.
constexpr std::size_t kMostUnread = 100'000;
constexpr Duration kLongestRest = 10min;
/// On each worker. One takes up to 5 MiB, which no quota counts.
constexpr std::ptrdiff_t kMostOfOwner = 4;

struct Session {
  /// When it began, which a later daemon cannot repeat.
  std::uint64_t number = 0;
  Instant last_read;
  Pages peak_heap;
  Pages earlier_peak_local;
};

}  // namespace

Sampling::Batch Sampling::read(Job& job, std::uint64_t session, bool is_last, Instant now) {
  auto& open = job.state<Session>();
  if (job.record.recalled) throw Error("it is recalled; give it a budget with far set");
  if (session == 0) {
    if (job.sampler && now - open.last_read < kLongestSilence) {
      throw Error("it is being sized already");
    }
    const auto is_owners = [&](const Job* other) {
      return other != &job && other->sampler && other->owner() == job.owner();
    };
    if (std::ranges::count_if(jobs_.all(), is_owners) >= kMostOfOwner) {
      throw Error("{} other jobs of its user are being sized", kMostOfOwner);
    }
    start(job, now);
    open = {.number = static_cast<std::uint64_t>(now.time_since_epoch().count()),
            .earlier_peak_local = job.peak()};
  } else if (!job.sampler || session != open.number) {
    throw Error("its samples are lost, since fard restarted or they were not read in time");
  }
  open.last_read = now;
  due_ = {};
  note_heap(job);
  Batch batch{open.number, job.sampler->take_log(), open.peak_heap, job.sampler->waited()};
  if (is_last) job.sampler.reset();
  return batch;
}

void Sampling::start(Job& job, Instant now) {
  PageSampler& sampler = *(job.sampler = std::make_unique<PageSampler>(now));
  for (const Process* process : processes_.of(job)) {
    process->pages.for_each(kUserSpace, [&](PageRange chunk, std::span<PageEntry> entries) {
      for (const PageNumber page : sampler.chosen_in(process->id, chunk)) {
        const PageEntry& entry = entries[(page - chunk.first).count];
        if (entry.used()) sampler.on_filled(process->id, only(page), now);
        if (entry.used() && !entry.local())
          sampler.on_event(process->id, Traced::evicted, only(page), 0, now);
      }
    });
  }
}

void Sampling::note_heap(Job& job) const {
  auto& open = job.state<Session>();
  Pages heap = job.used();
  for (const Process* process : processes_.of(job)) heap += process->pages.remote();
  // A short peak between two looks shows too, if it is the highest yet.
  if (job.peak() > open.earlier_peak_local) heap = std::max(heap, job.peak());
  open.peak_heap = std::max(open.peak_heap, heap);
}

Instant Sampling::advance() {
  if (now_ < due_) return due_;
  due_ = kNever;
  for (Job* job : jobs_.all()) {
    if (!job->sampler) continue;
    const Duration silence = now_ - job->state<Session>().last_read;
    if (job->sampler->unread() > kMostUnread || silence > kLongestRest) {
      job->sampler.reset();
      continue;
    }
    due_ = std::min(due_, now_ + kLongestPause);
    if (silence > kLongestSilence) continue;
    note_heap(*job);
    for (const auto& [id, page] : job->sampler->take_turns(now_)) {
      Process* process = processes_.find(id);
      if (process != nullptr && &process->job == job && process->fence.may_evict())
        WorkQueue::add(*process, WorkQueue::Action::evict, only(page));
    }
    due_ = std::min(due_, std::max(job->sampler->next_turn(), now_ + kShortestPause));
  }
  return due_;
}

}  // namespace far
