#include "client/pager/evict/write_back.h"

#include <cstring>

namespace far {

using shim::Outcome;

namespace {

bool has_left(Outcome outcome) {
  return outcome == Outcome::moved || outcome == Outcome::unchanged;
}

}  // namespace

void WriteBack::prepare(Process& process, std::span<const PageRange> runs) {
  shim::Task& task = process.channel()->task;
  const KeyId key = process.record.key;
  const bool may_judge = key != KeyId::secret;
  if (may_judge && task.key.id != key) task.key = store_.key(key);
  auto* next = task.digests.begin();
  for (const PageRange run : runs) {
    for (const PageEntry& entry : process.pages.entries(run)) {
      const Digest held = entry.slot == Slot::none ? Digest{} : store_.digest(entry.slot);
      *next++ = may_judge && held.key == key ? held : Digest{};
    }
  }
}

void WriteBack::commit(Process& process, std::span<const PageRange> runs, Pages pages) {
  const shim::Task& result = process.channel()->task;
  std::copy_n(result.outcomes.begin(), pages.count, outcomes_.begin());
  std::size_t position = 0;
  for (const PageRange run : runs) {
    const std::size_t changed_before = changed_.size();
    sort_out(process, run, position);
    if (has_left(outcomes_[position])) {
      process.pages.set_split(run.first, run.size() < kChunkPages || result.recycle == 0);
      process.trace(now_, Traced::evicted, run, changed_.size() - changed_before);
    }
    position += run.size().count;
  }
  slots_.resize(changed_.size());
  if (!changed_.empty()) store_.put(contents_, slots_, process.job.priority, process.record.key);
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
    const Digest& judged_by = process.channel()->task.digests[position];
    const std::byte* content = &process.channel()->outbox[position++ * kPageSize];
    if (!has_left(outcome) && outcome != Outcome::missing) {
      if (outcome == Outcome::untried) process.fence.interrupt();
      if (entry.local()) residency_.note_refusal(entry.line(), outcome);
      continue;
    }
    Section& section = process.job.sections[entry.local() ? residency_[entry.line()].section : 0];
    if (entry.local()) residency_.remove(process, entry);
    if (outcome == Outcome::missing || entry.incoming()) continue;
    section.counters.evicted += Pages{1};
    process.show_presence(only(page), Whereabouts::remote);
    if (outcome == Outcome::unchanged) continue;
    if (std::memcmp(content, zero_pages(), kPageSize) == 0) {
      process.release_slot(page);
    } else if (has_changed(entry.slot, judged_by, content)) {
      section.counters.written += Pages{1};
      changed_.push_back(page);
      contents_.push_back(content);
    }
  }
}

/// A slot from before a fork is under another process's key, so the evictor could not judge by it.
bool WriteBack::has_changed(Slot slot, const Digest& judged_by, const std::byte* content) {
  return slot == Slot::none || store_.digest(slot) == judged_by || !store_.holds(slot, content);
}

}  // namespace far
