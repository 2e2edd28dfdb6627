// A process's copy in the state directory: whole after a kill, and refused after damage.

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <random>
#include <set>

#include "client/pager/tables/page_table.h"
#include "client/pager/tables/region_map.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using Kind = UserfaultMessage::Kind;

constexpr PageRange kSpace{{}, PageNumber{kChunkPages.count * 6}};

Account account_of(std::uint64_t state_bytes) {
  Limits limits;
  limits[Resource::state_bytes] = state_bytes;
  return {Account::Scope::user, limits, nullptr};
}

/// All that the next daemon would know of a process.
struct Content {
  std::uint64_t identity = 0;
  std::map<std::size_t, std::pair<Kind, std::array<std::uint64_t, 3>>> messages;
  std::set<std::array<std::uint64_t, 3>> regions;
  std::map<PageNumber, Slot> slots;

  void add(std::span<const UserfaultMessage> journal) {
    for (std::size_t index = 0; index < journal.size(); ++index) {
      const UserfaultMessage& message = journal[index];
      if (message.kind != Kind::none) messages[index] = {message.kind, message.words};
    }
  }
  void add(PageRange range, std::uint64_t traits) {
    regions.insert({range.first.index, range.end.index, traits});
  }
  bool operator==(const Content&) const = default;
};

/// Nothing if the next daemon would refuse it.
std::optional<Content> read_back(const Tables& tables, ProcessId id) {
  const auto found = find_saved(tables);
  if (!found.contains(id) || !is_intact(tables, found.at(id))) return std::nullopt;
  const SavedRecords& records = found.at(id);
  Content content{.identity = tables.processes[records.process].record().identity};
  content.add(tables.processes[records.process].journal);
  for (const std::uint32_t place : records.regions) {
    content.add(tables.regions[place].range, tables.regions[place].traits);
  }
  for (const std::uint32_t place : records.all_chunks(tables)) {
    const ChunkRecord& chunk = tables.chunks[place];
    for (std::size_t index = 0; index < chunk.slots.size(); ++index) {
      if (chunk.slots[index] != Slot::none) {
        content.slots[chunk.first + Pages{index}] = chunk.slots[index];
      }
    }
  }
  return content;
}

struct Subject {
  Subject(Tables& tables, ProcessId id, Account& account, std::uint64_t seed)
      : mirror(tables, id, account), random(seed) {
    save();
  }

  Subject(Tables& tables, ProcessId id, Account& account, const Subject& parent)
      : mirror(tables, id, account), holders(parent.holders), touched(parent.touched), random(id) {
    pages.inherit(parent.pages);
    save();
  }

  void save() {
    mirror.save(regions.size(), pages.chunk_count(), [&] {
      regions.save();
      pages.save();
    });
  }

  void step() {
    const PageRange range =
        PageRange::of(PageNumber{random() % kSpace.end.index}, Pages{1 + random() % 900});
    const RegionTraits traits{.section = static_cast<std::uint8_t>(random() % 2)};
    switch (random() % 8) {
      case 0:
        return regions.assign(range, traits);
      case 1:
        return regions.retag({range, traits});
      case 2:
        return unmap(range);
      case 3:
        mirror.edit()->identity = random();
        return;
      case 4:
        return use_journal(random() % 4);
      default:
        touched.insert(range.first);
        return replace(range.first, static_cast<Slot>(random()));
    }
  }

  void replace(PageNumber page, Slot slot) {
    if (const PageEntry* entry = pages.find(page)) --(*holders)[entry->slot];
    ++(*holders)[slot];
    pages.set_slot(page, slot);
  }

  void unmap(PageRange range) {
    regions.erase(range);
    pages.drop_shared(range);
    for (auto at = touched.lower_bound(range.first); at != touched.end() && *at < range.end;) {
      if (pages.find(*at) != nullptr) replace(*at, Slot::none);
      at = touched.erase(at);
    }
    pages.trim(PageRange::of(range.first, Pages{1}));
  }

  void use_journal(std::size_t index) {
    if (mirror.journal()[index].kind != Kind::none) {
      mirror.set_remap_length(index, Pages{random() % 100});
      return mirror.set_kind(index, random() % 2 == 0 ? Kind::fault : Kind::none);
    }
    static_cast<void>(mirror.receive(index, 1, [&](std::span<UserfaultMessage> places) {
      places.front() = {.kind = Kind::remap, .words = {random(), random(), random()}};
      return Result<std::size_t>(1);
    }));
  }

  Content content() const {
    Content content{.identity = mirror.record().identity};
    content.add(mirror.journal());
    for (const Region& region : regions.within({{}, kUserSpace.end})) {
      content.add(region.range, pack(region.traits));
    }
    for (const PageNumber page : touched) {
      pages.view(only(page), [&](PageRange, std::span<const PageEntry> entry) {
        content.slots[page] = entry.front().slot;
      });
    }
    return content;
  }

  Mirror mirror;
  /// Of each slot, in the whole family.
  std::shared_ptr<std::map<Slot, int>> holders = std::make_shared<std::map<Slot, int>>();
  PageTable pages{
      mirror,
      {[this](Slot slot) { ++(*holders)[slot]; }, [this](Slot slot) { --(*holders)[slot]; }}};
  RegionMap regions{mirror};
  std::set<PageNumber> touched;
  std::mt19937_64 random;
};

TEST_CASE("a copy is exact or absent, and comes back when there is room") {
  Tables tables({});
  Account account = account_of(Mirror::bytes_for(4, 6));
  Subject subject(tables, 1, account, GENERATE(1, 2));
  int absences = 0;
  int returns = 0;
  for (int step = 0; step < 1000; ++step) {
    subject.step();
    if (!subject.mirror.is_saved()) {
      ++absences;
      REQUIRE((tables.stubs[0].lacks_room == 1 && find_saved(tables).empty()));
      REQUIRE(account.room(Resource::state_bytes) == Mirror::bytes_for(4, 6));
      subject.save();
      if (!subject.mirror.is_saved()) continue;
      ++returns;
    }
    REQUIRE((read_back(tables, 1) == subject.content()));
  }
  CHECK(returns > 2);
  CHECK(absences > returns);
}

std::size_t chunks_in_use(const Tables& tables) {
  std::size_t count = 0;
  for (std::uint32_t place = 0; place < tables.chunks.size(); ++place) {
    if (tables.chunks[place].used_by != 0) ++count;
  }
  return count;
}

TEST_CASE("children share their chunks until they use them, and leave nothing behind") {
  Tables tables({});
  Account account = account_of(0);
  std::mt19937_64 random(GENERATE(1, 2, 3));
  std::deque<Subject> family;
  Subject& first = family.emplace_back(tables, 1, account, random());
  for (int step = 0; step < 60; ++step) first.step();
  const std::size_t alone = chunks_in_use(tables);
  const auto fork = [&](const Subject& parent) {
    const Subject& child = family.emplace_back(tables, family.size() + 1, account, parent);
    REQUIRE((child.content().slots == parent.content().slots));
  };
  for (int child = 0; child < 5; ++child) fork(first);
  REQUIRE(alone > 0);
  REQUIRE(chunks_in_use(tables) == alone * 2);

  for (int step = 0; step < 150; ++step) {
    std::vector<Content> before;
    for (const Subject& member : family) before.push_back(member.content());
    Subject& chosen = family[random() % family.size()];
    step % 25 == 0 ? fork(chosen) : chosen.step();
    for (ProcessId id = 1; id <= before.size(); ++id) {
      const Subject& member = family[id - 1];
      REQUIRE((&member == &chosen || member.content() == before[id - 1]));
      REQUIRE((read_back(tables, id) == member.content()));
      REQUIRE(member.pages.slots() == Pages{member.content().slots.size()});
      for (const auto& [page, slot] : member.content().slots) REQUIRE((*first.holders)[slot] > 0);
    }
  }
  for (Subject& member : family) {
    member.unmap({{}, kUserSpace.end});
    member.pages.trim({{}, kUserSpace.end});
  }
  CHECK(chunks_in_use(tables) == 0);
  for (const auto& [slot, count] : *first.holders) CHECK((slot == Slot::none || count == 0));
}

/// The words of the records that are in use, and of the first that is free.
template <typename Record>
void list_words(const RecordFile<Record>& file, std::vector<std::span<std::uint32_t>>& records) {
  for (std::uint32_t place = 0; place == 0 || file[place - 1].used_by != 0; ++place) {
    records.emplace_back(reinterpret_cast<std::uint32_t*>(&file[place]), sizeof(Record) / 4);
  }
}

void damage(std::span<std::uint32_t> one, std::span<std::uint32_t> other, std::mt19937_64& random) {
  const auto used_word = [&](std::span<std::uint32_t> record) -> std::uint32_t& {
    std::size_t index = random() % record.size();
    for (int tries = 0; tries < 300 && record[index] == 0; ++tries)
      index = random() % record.size();
    return record[index];
  };
  switch (random() % 7) {
    case 0:
      used_word(one) = 0;
      break;
    case 1:
      used_word(one) = used_word(other);
      break;
    case 2:
      std::swap(used_word(one), used_word(other));
      break;
    case 3:
      one[random() % one.size()] ^= 1U << random() % 32;
      break;
    case 4:
      std::ranges::fill(one, 0);
      break;
    case 5:
      one.front() = 1 + random() % 2;
      break;
    default:
      std::ranges::copy(other, one.begin());
  }
}

TEST_CASE("damage to a copy is caught or changes nothing, and never reaches the running daemon") {
  std::mt19937_64 random(1);
  int caught = 0;
  for (std::uint64_t round = 0; round < 400; ++round) {
    Tables tables({});
    Account account = account_of(0);
    Account no_room = account_of(1);
    std::array subjects{Subject(tables, 1, account, round), Subject(tables, 2, account, ~round)};
    Subject unharmed(tables, 3, no_room, round);
    const auto go_on = [&](std::uint64_t steps) {
      for (; steps > 0; --steps) subjects[0].step(), subjects[1].step(), unharmed.step();
    };
    go_on(30);
    std::array<std::vector<std::span<std::uint32_t>>, 3> files;
    list_words(tables.processes, files[0]);
    list_words(tables.regions, files[1]);
    list_words(tables.chunks, files[2]);
    const auto& records = files.at(round % files.size());
    damage(records[random() % records.size()], records[random() % records.size()], random);
    go_on(round % 2 * 20);

    REQUIRE((subjects[0].content() == unharmed.content()));
    for (const ProcessId id : {1, 2}) {
      const std::optional<Content> content = read_back(tables, id);
      if (!content) ++caught;
      REQUIRE((!content || content == subjects.at(id - 1).content()));
    }
  }
  CHECK(caught > 200);
}

TEST_CASE("a copy is intact after every instruction") {
  Tables tables({});
  Account account = account_of(0);
  Subject parent(tables, 2, account, 3);
  for (int step = 0; step < 10; ++step) parent.step();
  for (const PageNumber page : {kSpace.end + kChunkPages * 2, kSpace.end + kChunkPages * 3})
    parent.replace(page, Slot{6});
  Subject subject(tables, 1, account, parent);
  const Content before = subject.content();
  const pid_t child = ::fork();
  if (child == 0) {
    if (::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) ::_exit(1);
    ::raise(SIGSTOP);
    const PageRange range = PageRange::of(kSpace.end + kChunkPages * 2, Pages{9});
    subject.regions.assign(range, {});
    subject.regions.retag({PageRange::of(range.first + Pages{1}, Pages{1}), {.section = 1}});
    subject.regions.assign(range, {});
    subject.pages.set_slot(range.first, Slot{7});
    subject.pages.drop_shared(PageRange::of(range.first + kChunkPages, kChunkPages));
    subject.mirror.edit()->identity = 7;
    for (int use = 0; use < 2; ++use) subject.use_journal(5);
    ::_exit(0);
  }
  int status = 0;
  std::set<std::uint64_t> sums;
  while (::waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
    const bool intact = is_intact(tables, find_saved(tables).at(1));
    sums.insert(tables.processes[1].sum);
    if (!intact || ::ptrace(PTRACE_SINGLESTEP, child, nullptr, nullptr) != 0) {
      ::kill(child, SIGKILL);
    }
  }
  REQUIRE(status == 0);
  CHECK(sums.size() > 10);
  CHECK((read_back(tables, 1).value() != before));
}

}  // namespace
}  // namespace far::testing
