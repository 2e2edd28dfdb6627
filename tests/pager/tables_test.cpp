#include <fstream>
#include <random>
#include <set>

#include "client/pager/tables/page_table.h"
#include "client/pager/tables/range_set.h"
#include "client/pager/tables/region_map.h"
#include "tests/store/store_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

constexpr int kSteps = 1500;

PageRange random_range(std::mt19937_64& random, std::uint64_t pages, std::uint64_t longest) {
  const PageNumber first{random() % pages};
  return PageRange::of(first, Pages{1 + random() % longest}).within({{}, PageNumber{pages}});
}

template <typename Record>
std::vector<std::uint32_t> used_records(const RecordFile<Record>& file) {
  std::vector<std::uint32_t> used;
  for (std::uint32_t index = 0; index < file.size(); ++index) {
    if (file[index].used_by != 0) used.push_back(index);
  }
  return used;
}

TEST_CASE("a RangeSet holds what was added and not removed, in longest ranges") {
  std::mt19937_64 random(GENERATE(1, 2));
  RangeSet set;
  std::set<PageNumber> model;
  for (int step = 0; step < kSteps; ++step) {
    const PageRange range = random_range(random, 64, 12);
    const std::size_t before = model.size();
    if (random() % 2 == 0) {
      set.add(range);
      for (PageNumber page = range.first; page < range.end; ++page) model.insert(page);
    } else {
      model.erase(model.lower_bound(range.first), model.lower_bound(range.end));
      REQUIRE(set.remove(range) == (model.size() < before));
    }
    RangeSet rest;
    rest.add(set);
    std::set<PageNumber> listed;
    for (; !rest.empty(); rest.remove(rest.front())) {
      const PageRange part = rest.front();
      REQUIRE_FALSE(model.contains(part.end));
      for (PageNumber page = part.first; page < part.end; ++page) listed.insert(page);
    }
    REQUIRE((listed == model));
  }
}

/// A Mirror that is saved, and can be taken over as by the next daemon.
struct Saved {
  Saved() {
    mirror->save(0, 0, [] {});
  }

  SavedRecords restart() {
    const SavedRecords records = find_saved(tables).at(1);
    REQUIRE(is_intact(tables, records));
    mirror.emplace(tables, 1, account).adopt(records);
    return records;
  }

  Tables tables{{}};
  Account account{Account::Scope::user, {}, nullptr};
  std::optional<Mirror> mirror{std::in_place, tables, 1, account};
};

using RegionModel = std::array<std::optional<RegionTraits>, 64>;

bool agree(const RegionMap& regions, const RegionModel& model, PageRange asked) {
  RegionModel listed;
  const std::vector<Region> found = regions.within(asked);
  for (const Region& region : found) {
    for (PageNumber page = region.range.first; page < region.range.end; ++page) {
      listed.at(page.index) = region.traits;
    }
  }
  for (PageNumber page; page.index < model.size(); ++page) {
    const Region* record = regions.find(page);
    const std::optional<RegionTraits> expected = model.at(page.index);
    if ((record == nullptr ? std::nullopt : std::optional(record->traits)) != expected)
      return false;
    if (listed.at(page.index) != (asked.contains(page) ? expected : std::nullopt)) return false;
  }
  const std::optional<Region> first = regions.first_within(asked);
  if (!first || found.empty()) return !first && found.empty();
  return first->range == found.front().range && first->traits == found.front().traits;
}

TEST_CASE("a RegionMap agrees with a model, also when it is read back from its records") {
  std::mt19937_64 random(GENERATE(1, 2));
  Saved saved;
  const RecordFile<RegionRecord>& file = saved.tables.regions;
  std::optional<RegionMap> regions(std::in_place, *saved.mirror);
  RegionModel model;
  for (int step = 0; step < kSteps; ++step) {
    const PageRange range = random_range(random, model.size(), 12);
    const RegionTraits traits{.section = static_cast<std::uint8_t>(random() % 2),
                              .undecidable = random() % 4 == 0};
    const auto pages = std::span(model).subspan(range.first.index, range.size().count);
    std::vector<std::uint32_t> used = used_records(file);
    REQUIRE(used.size() == regions->size());
    switch (random() % 4) {
      case 0:
        regions->assign(range, traits);
        std::ranges::fill(pages, traits);
        break;
      case 1:
        regions->erase(range);
        std::ranges::fill(pages, std::nullopt);
        break;
      case 2:
        regions->retag({range, traits});
        for (auto& page : pages) page = page ? std::optional(traits) : std::nullopt;
        break;
      default:
        std::ranges::sort(used, {}, [&](std::uint32_t index) { return file[index].range.first; });
        saved.restart();
        regions.emplace(*saved.mirror);
        for (const std::uint32_t index : used) regions->recover(file[index].region());
    }
    REQUIRE(agree(*regions, model, random_range(random, model.size(), 32)));
  }
  regions->assign({{}, PageNumber{model.size()}}, {});
  CHECK(used_records(file).size() == 1);
}

TEST_CASE("a PageTable keeps its entries, and records only the chunks in use") {
  constexpr PageRange kAll{{}, PageNumber{kChunkPages.count * 8}};
  std::mt19937_64 random(GENERATE(1, 2));
  Saved saved;
  const RecordFile<ChunkRecord>& file = saved.tables.chunks;
  const SlotHolding uncounted{[](Slot) {}, [](Slot) {}};
  std::optional<PageTable> table(std::in_place, *saved.mirror, uncounted);
  std::map<PageNumber, Slot> model;
  for (std::uint32_t step = 1; step < 300; ++step) {
    const PageRange range = random_range(random, kAll.end.index, 1200);
    if (random() % 4 != 0) {
      table->set_slot(range.first, model[range.first] = Slot{step});
    } else {
      table->for_each(range, [&](PageRange part, std::span<PageEntry>) {
        for (; !part.empty(); ++part.first) table->set_slot(part.first, Slot::none);
      });
      table->trim(range);
      model.erase(model.lower_bound(range.first), model.lower_bound(range.end));
    }
    if (random() % 8 == 0) {
      const SavedRecords records = saved.restart();
      table.emplace(*saved.mirror, uncounted);
      for (const std::uint32_t index : records.chunks) table->recover(file[index]);
    }
    std::map<PageNumber, Slot> listed;
    std::set<PageNumber> chunks;
    table->for_each(kAll, [&](PageRange part, std::span<PageEntry> entries) {
      for_each_run(part, entries, std::mem_fn(&PageEntry::used), [&](PageRange run) {
        for (; !run.empty(); ++run.first) listed[run.first] = table->find(run.first)->slot;
        chunks.insert(part.first);
      });
    });
    REQUIRE((listed == model));
    REQUIRE(table->slots() == Pages{model.size()});
    if (!model.empty()) {
      PageEntry& entry = *table->find(model.begin()->first);
      table->on_arrived(entry, 1);
      table->set_slot(model.begin()->first, model.begin()->second = Slot{step});
      REQUIRE(table->remote() == Pages{model.size() - 1});
      table->on_left(entry, Ghost::none);
    }
    REQUIRE(table->remote() == table->slots());
    REQUIRE(table->chunk_count() == chunks.size());
    REQUIRE(used_records(file).size() == chunks.size());
  }
}

struct Note {
  std::uint32_t used_by;
  std::uint32_t value;
};

TEST_CASE("a RecordFile keeps its records when it is reopened, and reuses the lowest free one") {
  constexpr std::size_t kMost = 24;
  const TemporaryDirectory directory;
  std::mt19937_64 random(GENERATE(1, 2));
  std::optional<RecordFile<Note>> file(std::in_place, directory.path / "notes", kMost);
  std::map<std::uint32_t, std::uint32_t> model;
  for (std::uint32_t step = 1; step < kSteps; ++step) {
    if (random() % 16 == 0) file.emplace(directory.path / "notes", kMost);
    if (const auto index = static_cast<std::uint32_t>(random() % (kMost * 2)); model.erase(index)) {
      file->release(index);
    } else if (model.size() == kMost) {
      REQUIRE(file->reserve(1).code == EFBIG);
      REQUIRE_THROWS_AS(file->allocate(), Error);
    } else {
      std::uint32_t lowest = 0;
      while (model.contains(lowest)) ++lowest;
      REQUIRE(file->allocate() == lowest);
      REQUIRE((*file)[lowest].value == 0);
      (*file)[lowest] = {1, model[lowest] = step};
    }
    std::map<std::uint32_t, std::uint32_t> listed;
    for (const std::uint32_t index : used_records(*file)) listed[index] = (*file)[index].value;
    REQUIRE((listed == model));
  }
}

TEST_CASE("a RecordFile that is damaged, or of another version, is refused by name") {
  const TemporaryDirectory directory;
  const std::filesystem::path path = directory.path / "notes";
  RecordFile<Note>(path, 8).allocate();
  const auto overwrite = [&](std::streamoff offset, char byte) {
    std::fstream(path, std::ios::in | std::ios::out).seekp(offset).put(byte);
  };
  std::string reason = "is damaged";
  SECTION("a later version") {
    overwrite(0, kStateFormat + 1);
    reason = "has format 10, and this fard reads format 9; nothing was changed, so run the newer";
  }
  SECTION("an earlier version") {
    overwrite(0, kStateFormat - 1);
    reason = "has format 8, and this fard reads format 9; nothing was changed, so run the older";
  }
  SECTION("another size of record") { overwrite(4, 12); }
  SECTION("another kind of file") { overwrite(9, 'x'); }
  SECTION("half a record") { std::filesystem::resize_file(path, file_size(path) - 3); }

  std::string refusal;
  try {
    const RecordFile<Note> reopened(path, 8);
  } catch (const Error& error) {
    refusal = error.what();
  }
  INFO(refusal);
  CHECK(refusal.starts_with(path.string() + " " + reason));
}

}  // namespace
}  // namespace far::testing
