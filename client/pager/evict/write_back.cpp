#include "client/pager/evict/write_back.h"

#include <cstring>

#include "client/pager/lines/away_pages.h"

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
  store_changed(process);
  AwayPages* away = AwayPages::of(process);
  if (away == nullptr) return;
  std::span<const Outcome> outcomes = outcomes_;
  for (const PageRange run : runs) {
    for_each_run(run, outcomes.first(run.size().count), has_left,
                 [&](PageRange left) { away->add(left); });
    outcomes = outcomes.subspan(run.size().count);
  }
}

void WriteBack::store_changed(Process& process) {
  if (process.job.has_short_lines() || process.job.offloads()) {
    for (Changed& changed : changed_) {
      const Region* region = process.regions.find(changed.page);
      if (region == nullptr) continue;
      const SectionConfig& section = process.job.sections[region->traits.section].config;
      changed.form = {section.short_line(), section.offload ? Audience::nodes_too : Audience::host};
    }
    std::ranges::stable_sort(changed_, {}, &Changed::form);
  }
  slots_.resize(changed_.size());
  for (std::size_t first = 0; first < changed_.size(); first += contents_.size()) {
    const auto form = changed_[first].form;
    contents_.clear();
    for (std::size_t next = first; next < changed_.size() && changed_[next].form == form; ++next) {
      contents_.push_back(changed_[next].content);
    }
    store_.put(contents_, std::span(slots_).subspan(first, contents_.size()), process.job.priority,
               process.record.key, form.first, form.second);
  }
  order_stores();
  for (std::size_t index = 0; index < changed_.size(); ++index) {
    process.release_slot(changed_[index].page);
    process.pages.set_slot(changed_[index].page, slots_[index]);
  }
  changed_.clear();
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
    if (process.job.sampler) process.job.sampler->keep_copy({process.id, page}, content);
    if (std::memcmp(content, zero_pages(), kPageSize) == 0) {
      process.release_slot(page);
    } else if (has_changed(entry.slot, judged_by, content)) {
      section.counters.written += Pages{1};
      changed_.push_back({page, content, {}});
    }
  }
}

/// A slot from before a fork is under another process's key, so the evictor could not judge by it.
bool WriteBack::has_changed(Slot slot, const Digest& judged_by, const std::byte* content) {
  return slot == Slot::none || store_.digest(slot) == judged_by || !store_.holds(slot, content);
}

}  // namespace far
