#include "runahead/machine/memory.h"

#include <map>
#include <random>
#include <set>

#include "tests/support/catch.h"

namespace far::runahead::test {
namespace {

constexpr PageNumber kFirstPage{1000};

/// Each byte follows from its address.
struct PatternPages final : PageSource {
  static std::uint8_t byte_at(std::uint64_t address) {
    return address * 0x9e3779b97f4a7c15ULL >> 56U;
  }
  bool is_present(PageNumber page) override { return !missing.contains(page); }
  bool read(std::uint64_t address, std::span<std::uint8_t> bytes) override {
    const PageNumber page = PageNumber::containing(address);
    if (missing.contains(page) || PageNumber::containing(address + bytes.size() - 1) != page) {
      FAIL("a read is not within one present page");
    }
    if (fails) return false;
    for (std::uint8_t& byte : bytes) byte = byte_at(address++);
    return true;
  }

  std::set<PageNumber> missing;
  bool fails = false;
};

/// What Memory must do in one run, byte by byte.
class PlainMemory {
 public:
  explicit PlainMemory(const PatternPages& source) : source_(source) {}

  Value read(std::uint64_t address, std::uint64_t instruction) {
    const PageNumber page = PageNumber::containing(address);
    const bool is_missing = source_.missing.contains(page);
    if (is_missing && named_.insert(page).second) misses.emplace_back(page.index, instruction);
    if (const auto found = written_.find(address); found != written_.end()) return found->second;
    return is_missing ? Value{} : Value{PatternPages::byte_at(address), UINT8_MAX};
  }
  void write(std::uint64_t address, Value byte, std::uint64_t instruction) {
    read(address, instruction);
    written_[address] = byte;
  }
  bool look_again(PageNumber page) {
    if (source_.missing.contains(page)) return false;
    if (named_.erase(page) == 0) return true;
    written_.erase(written_.lower_bound(page.address()),
                   written_.lower_bound(page.address() + kPageSize));
    return true;
  }

  std::vector<std::pair<std::uint64_t, std::uint64_t>> misses;

 private:
  const PatternPages& source_;
  std::map<std::uint64_t, Value> written_;
  std::set<PageNumber> named_;
};

decltype(PlainMemory::misses) misses_of(Memory& memory) {
  decltype(PlainMemory::misses) misses;
  for (const Miss& miss : memory.misses()) misses.emplace_back(miss.page.index, miss.instruction);
  return misses;
}

/// Does one random thing to both, and returns whether they agree.
bool agree(Memory& memory, PlainMemory& plain, std::uint64_t address, std::mt19937_64& random) {
  enum Kind { load, store, touch, read, write };
  const auto kind = static_cast<Kind>(random() % 5);
  const std::uint64_t instruction = random();
  const std::size_t size =
      kind <= store ? 1U << random() % 4 : 1 + random() % (2U << random() % 10);
  std::vector<std::uint8_t> bytes(std::max<std::size_t>(size, 8));
  std::vector<std::uint8_t> known(bytes.size());
  for (std::size_t byte = 0; byte < bytes.size(); ++byte) {
    bytes[byte] = random();
    known[byte] = random();
  }
  Value word;
  std::memcpy(&word.bits, bytes.data(), 8);
  std::memcpy(&word.known, known.data(), 8);
  if (kind == store) memory.store(address, size, word, instruction);
  if (kind == touch) memory.touch(address, size, instruction);
  if (kind == read) memory.read(address, size, bytes.data(), known.data(), instruction);
  if (kind == write) memory.write(address, size, bytes.data(), known.data(), instruction);
  if (kind == load) {
    word = memory.load(address, size, instruction);
    if (!word.is_known(~low_bits(size * 8)) || word.bits > low_bits(size * 8)) return false;
    std::memcpy(bytes.data(), &word.bits, 8);
    std::memcpy(known.data(), &word.known, 8);
  }
  for (std::size_t byte = 0; byte < size; ++byte) {
    if (kind == store || kind == write) {
      plain.write(address + byte, {bytes[byte], known[byte]}, instruction);
    }
    const Value expected = plain.read(address + byte, instruction);
    if (kind == touch) continue;
    if (known[byte] != expected.known || ((bytes[byte] ^ expected.bits) & known[byte]) != 0) {
      return false;
    }
  }
  return true;
}

}  // namespace

TEST_CASE("memory agrees with a plain model, run after run") {
  std::mt19937_64 random(Catch::rngSeed());
  PatternPages source;
  Memory memory(source);
  // Pages so far apart share places in the table of recent pieces.
  const auto random_page = [&] { return kFirstPage + Pages{random() % 4 + random() % 3 * 128}; };

  for (int run = 0; run < 40; ++run) {
    source.missing.clear();
    for (int page = 0; page < 6; ++page) source.missing.insert(random_page());
    memory.begin_run();
    PlainMemory plain(source);
    for (int pass = 0; pass < 3; ++pass) {
      for (std::size_t step = random() % 100; step > 0; --step) {
        const std::uint64_t offset = random() % 8 * 512 + random() % (random() % 2 == 0 ? 24 : 512);
        CAPTURE(run, pass, step);
        REQUIRE(agree(memory, plain, random_page().address() + offset - 12, random));
      }
      REQUIRE(misses_of(memory) == plain.misses);
      const PageNumber page = random_page();
      if (random() % 4 != 0) source.missing.erase(page);
      REQUIRE(memory.look_again(page) == plain.look_again(page));
    }
  }
}

TEST_CASE("after a rewind, memory is as the run first found it, and is not read again") {
  std::mt19937_64 random(Catch::rngSeed());
  PatternPages source;
  Memory memory(source);
  const auto random_page = [&] { return kFirstPage + Pages{random() % 4 + random() % 3 * 128}; };

  for (int run = 0; run < 20; ++run) {
    PatternPages at_first;
    for (int page = 0; page < 6; ++page) at_first.missing.insert(random_page());
    source.missing = at_first.missing;
    memory.begin_run();
    const std::uint64_t seed = random();
    std::uint64_t reads = 0;
    for (int walk = 0; walk < 4; ++walk) {
      CAPTURE(run, walk);
      PlainMemory plain(at_first);
      std::mt19937_64 same(seed);
      for (int step = 0; step < 60; ++step) {
        const PageNumber page = kFirstPage + Pages{same() % 4 + same() % 3 * 128};
        REQUIRE(agree(memory, plain, page.address() + same() % 8 * 512 + same() % 24 - 12, same));
      }
      REQUIRE(misses_of(memory) == plain.misses);
      if (walk > 0) REQUIRE(memory.source_reads() == reads);
      // As a later pass does.
      for (const Miss& miss : std::vector(memory.misses())) {
        if (random() % 2 == 0) continue;
        source.missing.erase(miss.page);
        REQUIRE(memory.look_again(miss.page));
        memory.store(miss.page.address() + random() % 8 * 512, 8, Value::of(1), 0);
      }
      reads = memory.source_reads();
      memory.rewind();
    }
  }
}

TEST_CASE("a spared load reads no new page, but names a missing one and sees one that was read") {
  constexpr std::uint64_t kSpared = 77;
  constexpr std::uint64_t kOther = 78;
  PatternPages source;
  source.missing = {kFirstPage + Pages{1}};
  Memory::Instructions spared;
  spared.set(kSpared);
  Memory memory(source);
  memory.spare_reads_of(&spared);
  memory.begin_run();
  CHECK(memory.load(kFirstPage.address(), 8, kSpared).known == 0);
  CHECK(memory.source_reads() == 0);
  CHECK(memory.misses().empty());
  memory.load(kFirstPage.address() + kPageSize, 8, kSpared);
  CHECK(memory.misses().size() == 1);
  CHECK(memory.load(kFirstPage.address(), 8, kOther).is_known());
  CHECK(memory.load(kFirstPage.address(), 8, kSpared).is_known());
  CHECK(memory.load(kFirstPage.address() + kPageSize - 8, 8, kSpared).is_known());
}

TEST_CASE("a full memory says so, is never wrong, and has room in the next run") {
  PatternPages source;
  Memory memory(source);
  const std::uint64_t stride = GENERATE(512, kPageSize);
  for (int run = 0; run < 2; ++run) {
    memory.begin_run();
    REQUIRE_FALSE(memory.is_full());
    REQUIRE(memory.load(kFirstPage.address() - 1 - run * kPageSize, 1, 0).is_known());
    for (std::uint64_t step = 0; step < 9000; ++step) {
      const std::uint64_t address = kFirstPage.address() + step * stride;
      memory.store(address + 1, 1, Value::of(7), 0);
      const Value found = memory.load(address, 2, 0);
      const std::uint64_t wrong = found.bits ^ (7U << 8U | PatternPages::byte_at(address));
      if ((wrong & found.known) != 0 || !(found.is_known() || memory.is_full())) FAIL(step);
    }
    CHECK(memory.is_full());
  }
}

TEST_CASE("a page that leaves just before it is read is unknown, and is named") {
  PatternPages source;
  source.fails = true;
  Memory memory(source);
  memory.begin_run();
  CHECK(memory.load(kFirstPage.address(), 8, 0).known == 0);
  CHECK(memory.misses().size() == 1);
}

TEST_CASE("null and kernel addresses are unknown, and are neither asked for nor named") {
  PatternPages source;
  Memory memory(source);
  memory.begin_run();
  for (const std::uint64_t address : {0UL, 4096UL, 1UL << 47U, kAllBits - 511, kAllBits - 3}) {
    memory.store(address, 8, Value::of(1), 0);
    CHECK(memory.load(address, 8, 0).known == 0);
  }
  CHECK(memory.source_reads() == 0);
  CHECK(memory.misses().empty());
}

}  // namespace far::runahead::test
