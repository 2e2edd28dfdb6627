#include "client/pager/evict/write_back.h"

#include <cstring>

namespace far {

using shim::Outcome;

void WriteBack::commit(Process& process, std::span<const PageRange> runs, Pages pages) {
  const shim::Task& result = process.channel()->task;
  std::copy_n(result.outcomes.begin(), pages.count, outcomes_.begin());
  std::size_t position = 0;
  for (const PageRange run : runs) {
    const std::size_t changed_before = changed_.size();
    sort_out(process, run, position);
    if (outcomes_[position] == Outcome::moved) {
      process.pages.set_split(run.first, run.size() < kChunkPages || result.recycle == 0);
      process.trace(now_, Traced::evicted, run, changed_.size() - changed_before);
    }
    position += run.size().count;
  }
  slots_.resize(changed_.size());
  if (!changed_.empty()) store_.put(contents_, slots_, process.job.priority);
  order_stores();
  for (std::size_t index = 0; index < changed_.size(); ++index) {
    process.release_slot(changed_[index]);
    process.pages.set_slot(changed_[index], slots_[index]);
  }
  changed_.clear();
  contents_.clear();
}

void WriteBack::sort_out(Process& process, PageRange run, std::size_t position) {
  const std::span<PageEntry> entries = process.pages.entries(run);
  for (PageNumber page = run.first; page < run.end; ++page) {
    PageEntry& entry = entries[(page - run.first).count];
    const Outcome outcome = outcomes_[position];
    const std::byte* content = &process.channel()->outbox[position++ * kPageSize];
    if (outcome != Outcome::moved && outcome != Outcome::missing) {
      if (outcome == Outcome::untried) process.fence.interrupt();
      if (entry.local()) residency_.note_refusal(entry.line(), outcome);
      continue;
    }
    Section& section = process.job.sections[entry.local() ? residency_[entry.line()].section : 0];
    if (entry.local()) residency_.remove(process, entry);
    if (outcome == Outcome::missing || entry.incoming()) continue;
    section.counters.evicted += Pages{1};
    if (std::memcmp(content, zero_pages(), kPageSize) == 0) {
      process.release_slot(page);
    } else if (entry.slot == Slot::none || !store_.holds(entry.slot, store_.digest(content))) {
      section.counters.written += Pages{1};
      changed_.push_back(page);
      contents_.push_back(content);
    }
  }
}

}  // namespace far
