#include "client/pager/tables/mirror.h"

#include <xxhash.h>

#include <atomic>
#include <set>

namespace far {
namespace {

/// Keeps the hashes of different parts apart.
enum class Part : std::uint8_t { window = 1, message, region, slot };

template <typename... Words>
std::uint64_t hash_words(Part part, Words... words) {
  const std::array<std::uint64_t, sizeof...(Words) + 1> all{static_cast<std::uint64_t>(part),
                                                            static_cast<std::uint64_t>(words)...};
  return XXH3_64bits(all.data(), sizeof all);
}

std::uint64_t hash_of(ProcessId id, const ProcessRecord& record) {
  return XXH3_64bits_withSeed(&record, sizeof record, id);
}

std::uint64_t hash_of(SavedProcess::Window window) {
  return window.size == 0 && window.first == 0
             ? 0
             : hash_words(Part::window, window.first, window.size);
}

std::uint64_t hash_of(std::size_t index, const UserfaultMessage& message) {
  if (message.kind == UserfaultMessage::Kind::none) return 0;
  const auto& [one, two, three] = message.words;
  return hash_words(Part::message, index, message.kind, one, two, three);
}

std::uint64_t hash_of(PageRange range, std::uint64_t traits) {
  return hash_words(Part::region, range.first.index, range.end.index, traits);
}

std::uint64_t hash_of(const Region& region) { return hash_of(region.range, pack(region.traits)); }

std::uint64_t hash_of(PageNumber page, Slot slot) {
  return slot == Slot::none ? 0 : hash_words(Part::slot, page.index, slot);
}

std::uint64_t hash_of(const ChunkRecord& chunk) {
  std::uint64_t sum = 0;
  for (std::size_t index = 0; index < chunk.slots.size(); ++index) {
    sum += hash_of(chunk.first + Pages{index}, chunk.slots[index]);
  }
  return sum;
}

/// Leaves out those that name no shared chunk, or that a kill left beside their replacement.
void drop_dead_links(const Tables& tables, SavedRecords& records) {
  std::set<PageNumber> own;
  for (const std::uint32_t number : records.chunks) own.insert(tables.chunks[number].first);
  std::erase_if(records.links, [&](std::uint32_t link) {
    const std::uint32_t number = tables.links[link].chunk;
    return number >= tables.chunks.size() ||
           tables.chunks[number].used_by != ChunkRecord::kShared ||
           own.contains(tables.chunks[number].first);
  });
}

std::uint64_t checksum_of(const Tables& tables, const SavedRecords& records) {
  const SavedProcess& saved = tables.processes[records.process];
  std::uint64_t sum = hash_of(saved.used_by, saved.record()) + hash_of(saved.window);
  for (std::size_t index = 0; index < saved.journal.size(); ++index) {
    if (!saved.window.contains(index)) sum += hash_of(index, saved.journal[index]);
  }
  for (const std::uint32_t number : records.regions) {
    sum += hash_of(tables.regions[number].range, tables.regions[number].traits);
  }
  for (const std::uint32_t number : records.all_chunks(tables))
    sum += hash_of(tables.chunks[number]);
  return sum;
}

/// In one instruction, and in order with all other stores.
template <typename Word>
void store_whole(Word& word, std::type_identity_t<Word> value) {
  static_assert(std::atomic_ref<Word>::is_always_lock_free);
  order_stores();
  std::atomic_ref<Word>(word).store(value, std::memory_order_relaxed);
  order_stores();
}

}  // namespace

std::vector<std::uint32_t> SavedRecords::all_chunks(const Tables& tables) const {
  std::vector<std::uint32_t> all = chunks;
  for (const std::uint32_t link : links) all.push_back(tables.links[link].chunk);
  return all;
}

std::map<ProcessId, SavedRecords> find_saved(const Tables& tables) {
  std::map<ProcessId, SavedRecords> found;
  for (std::uint32_t number = 0; number < tables.processes.size(); ++number) {
    const ProcessId process = tables.processes[number].used_by;
    if (process != 0) found.try_emplace(process, SavedRecords{.process = number});
  }
  const auto collect = [&](const auto& file, std::vector<std::uint32_t> SavedRecords::*numbers) {
    for (std::uint32_t number = 0; number < file.size(); ++number) {
      const auto process = found.find(file[number].used_by);
      if (process != found.end()) (process->second.*numbers).push_back(number);
    }
  };
  collect(tables.regions, &SavedRecords::regions);
  collect(tables.chunks, &SavedRecords::chunks);
  collect(tables.links, &SavedRecords::links);
  for (auto& [process, records] : found) drop_dead_links(tables, records);
  return found;
}

bool is_intact(const Tables& tables, const SavedRecords& records) {
  const SavedProcess& saved = tables.processes[records.process];
  const std::uint64_t sum = checksum_of(tables, records);
  return sum == saved.sum || sum == saved.next_sum;
}

template <typename Word>
void Mirror::commit(Word& word, std::type_identity_t<Word> value, std::uint64_t change_of_sum) {
  sum_ += change_of_sum;
  store_whole(saved_->next_sum, sum_);
  store_whole(word, value);
  store_whole(saved_->sum, sum_);
}

void Mirror::save(std::size_t regions, std::size_t chunks, const std::function<void()>& fill) {
  if (account_.room(Resource::state_bytes) < bytes_for(regions, chunks) ||
      !tables_.processes.reserve(1, Growth::leave_room).ok() ||
      !tables_.regions.reserve(regions, Growth::leave_room).ok() ||
      !tables_.chunks.reserve(chunks, Growth::leave_room).ok()) {
    return write_stub(true);
  }
  number_ = tables_.processes.allocate();
  saved_ = &tables_.processes[number_];
  saved_->journal = journal_;
  saved_->age = age_;
  sum_ = record_hash_ = 0;
  for (std::size_t index = 0; index < journal_.size(); ++index) {
    sum_ += hash_of(index, journal_[index]);
  }
  write_record();
  update_bill();
  fill();
  if (!is_saved()) return;
  store_whole(saved_->used_by, id_);
  write_stub(false);
}

void Mirror::adopt(const SavedRecords& records) {
  number_ = records.process;
  saved_ = &tables_.processes[number_];
  current_ = saved_->current % 2;
  std::memcpy(&record_, &saved_->record(), sizeof record_);
  record_hash_ = hash_of(id_, record_);
  journal_ = saved_->journal;
  window_ = saved_->window;
  age_ = saved_->age;
  sum_ = checksum_of(tables_, records);
  store_whole(saved_->sum, sum_);
  close_journal(window_.first, window_.size);
  for (const std::uint32_t number : records.regions) {
    regions_[tables_.regions[number].range.first.index] = number;
  }
  for (const std::uint32_t number : records.chunks) {
    chunks_[tables_.chunks[number].first.index] = number;
  }
  for (const std::uint32_t number : records.links) {
    links_[tables_.chunks[tables_.links[number].chunk].first.index] = number;
  }
  update_bill();
  write_stub(false);
}

void Mirror::erase() {
  has_stub_ = false;
  store_whole(tables_.stubs[id_ - 1].used_by, 0);
  drop_copy();
}

void Mirror::drop_copy() {
  if (!is_saved()) return;
  // First, so that a kill leaves only records that belong to nobody.
  tables_.processes.release(number_);
  saved_ = nullptr;
  for (const auto& [first, number] : std::exchange(regions_, {})) tables_.regions.release(number);
  for (const auto& [first, number] : std::exchange(chunks_, {})) tables_.chunks.release(number);
  for (const auto& [first, number] : std::exchange(links_, {})) tables_.links.release(number);
  bill_.set(Resource::state_bytes, 0);
}

void Mirror::give_up_copy() {
  write_stub(true);
  drop_copy();
}

bool Mirror::count_change() {
  ++age_;
  if (is_saved()) saved_->age = age_;
  return is_saved();
}

void Mirror::update_bill() {
  // A link may need a chunk at any time.
  bill_.set(Resource::state_bytes, bytes_for(regions_.size(), chunks_.size() + links_.size()));
}

template <typename Record>
Record* Mirror::allocate(RecordFile<Record>& file, Numbers& numbers, PageNumber first) {
  if (!count_change()) return nullptr;
  if (account_.room(Resource::state_bytes) < sizeof(Record) ||
      !file.reserve(1, Growth::leave_room).ok()) {
    give_up_copy();
    return nullptr;
  }
  const std::uint32_t number = numbers[first.index] = file.allocate();
  update_bill();
  return &file[number];
}

void Mirror::write_stub(bool lacks_room) {
  StubRecord& stub = tables_.stubs[id_ - 1];
  stub.lacks_room = lacks_room ? 1 : 0;
  stub.has_channel = record_.has_channel ? 1 : 0;
  stub.identity = record_.identity;
  stub.gate_identity = record_.gate_identity;
  stub.holder_identity = record_.holder_identity;
  stub.token = record_.token;
  stub.identity_page = record_.identity_page;
  store_whole(stub.used_by, record_.job + 1);
  has_stub_ = true;
}

void Mirror::write_record() {
  // Not before the first save: a fork that a kill interrupts is done again.
  if (has_stub_) write_stub(!is_saved());
  if (!is_saved()) return;
  const std::uint64_t before = std::exchange(record_hash_, hash_of(id_, record_));
  if (record_hash_ == before) return;
  current_ ^= 1U;
  std::memcpy(&saved_->records[current_], &record_, sizeof record_);
  commit(saved_->current, current_, record_hash_ - before);
}

std::span<UserfaultMessage> Mirror::open_journal(std::size_t first, std::size_t most) {
  if (!is_saved()) return std::span(journal_).subspan(first, most);
  const std::span window = std::span(saved_->journal).subspan(first, most);
  // The checksum cannot cover the window, so no earlier damage may be left in it.
  for (UserfaultMessage& message : window) message.kind = UserfaultMessage::Kind::none;
  window_ = {static_cast<std::uint16_t>(first), static_cast<std::uint16_t>(most)};
  commit(saved_->window, window_, hash_of(window_));
  return window;
}

void Mirror::close_journal(std::size_t first, std::size_t count) {
  std::uint64_t received = 0;
  for (std::size_t index = first; index < std::min(first + count, journal_.size()); ++index) {
    journal_[index] = saved_->journal[index];
    received += hash_of(index, journal_[index]);
  }
  commit(saved_->window, {}, received - hash_of(std::exchange(window_, {})));
}

void Mirror::set_kind(std::size_t index, UserfaultMessage::Kind kind) {
  const UserfaultMessage before = journal_[index];
  journal_[index].kind = kind;
  if (!is_saved()) return;
  commit(saved_->journal[index].kind, kind,
         hash_of(index, journal_[index]) - hash_of(index, before));
}

void Mirror::set_last_word(std::size_t index, std::uint64_t word) {
  const UserfaultMessage before = journal_[index];
  journal_[index].words.back() = word;
  if (!is_saved()) return;
  commit(saved_->journal[index].words.back(), word,
         hash_of(index, journal_[index]) - hash_of(index, before));
}

void Mirror::add_region(const Region& region) {
  RegionRecord* record = allocate(tables_.regions, regions_, region.range.first);
  if (record == nullptr) return;
  record->range = region.range;
  record->traits = pack(region.traits);
  commit(record->used_by, id_, hash_of(region));
}

void Mirror::change_region(const Region& before, const Region& after) {
  if (!count_change()) return;
  RegionRecord& record = tables_.regions[regions_.at(before.range.first.index)];
  const std::uint64_t change = hash_of(after) - hash_of(before);
  if (before.range == after.range) return commit(record.traits, pack(after.traits), change);
  commit(record.range.end.index, after.range.end.index, change);
}

void Mirror::remove_region(const Region& region) {
  if (!count_change()) return;
  const std::uint32_t number = regions_.extract(region.range.first.index).mapped();
  commit(tables_.regions[number].used_by, 0, -hash_of(region));
  tables_.regions.release(number);
  update_bill();
}

void Mirror::add_chunk(PageNumber first) {
  ChunkRecord* record = allocate(tables_.chunks, chunks_, first);
  if (record == nullptr) return;
  record->first = first;
  store_whole(record->used_by, id_);
}

void Mirror::change_slot(PageNumber page, Slot before, Slot after) {
  if (!count_change()) return;
  ChunkRecord& record = tables_.chunks[chunks_.at(page.rounded_down(kChunkPages).index)];
  commit(record.slots[page.index % kChunkPages.count], after,
         hash_of(page, after) - hash_of(page, before));
}

void Mirror::remove_chunk(PageNumber first) {
  if (!is_saved()) return;
  tables_.chunks.release(chunks_.extract(first.index).mapped());
  update_bill();
}

void Mirror::add_link(PageNumber first, SharedRecord& shared, const Fill& fill) {
  if (is_saved() && !shared.number) {
    if (!tables_.chunks.reserve(1, Growth::leave_room).ok()) return give_up_copy();
    const std::uint32_t number = tables_.chunks.allocate();
    tables_.chunks[number].first = first;
    fill(tables_.chunks[number].slots);
    store_whole(tables_.chunks[number].used_by, ChunkRecord::kShared);
    shared = recover_shared(number);
  }
  LinkRecord* link = allocate(tables_.links, links_, first);
  if (link == nullptr) return;
  link->chunk = shared.number.value_or(0);
  commit(link->used_by, id_, shared.sum);
}

void Mirror::unshare_chunk(PageNumber first, const Fill& fill) {
  ChunkRecord* record = allocate(tables_.chunks, chunks_, first);
  if (record == nullptr) return;
  record->first = first;
  fill(record->slots);
  store_whole(record->used_by, id_);
  tables_.links.release(links_.extract(first.index).mapped());
  update_bill();
}

void Mirror::remove_link(PageNumber first, const SharedRecord& shared) {
  if (!count_change()) return;
  const std::uint32_t number = links_.extract(first.index).mapped();
  commit(tables_.links[number].used_by, 0, -shared.sum);
  tables_.links.release(number);
  update_bill();
}

SharedRecord Mirror::recover_shared(std::uint32_t number) const {
  return {number, hash_of(tables_.chunks[number])};
}

void Mirror::remove_shared(const SharedRecord& shared) {
  if (shared.number) tables_.chunks.release(*shared.number);
}

}  // namespace far
