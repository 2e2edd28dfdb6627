#include <map>
#include <random>

#include "client/offload/batches.h"
#include "tests/support/catch.h"

namespace far::offload {
namespace {

TEST_CASE("each iteration that some node can run goes once to such a node, with its pages") {
  std::mt19937_64 random(1);
  for (int round = 0; round < 150; ++round) {
    std::vector<Stream> streams(1 + random() % 3);
    for (Stream& stream : streams) {
      const auto step = static_cast<std::int64_t>(1 + random() % (random() % 2 == 0 ? 64 : 9000));
      stream = {gib(1).count + random() % mib(1).count, random() % 2 == 0 ? step : -step,
                1 + random() % 40};
    }
    const std::uint64_t count = 1 + random() % 1500;
    const bool in_order = random() % 2 == 0;
    const auto nodes_of = [salt = random() | 1U](PageNumber page) -> NodeSet {
      return page.index / 5 * salt >> 61U;
    };
    const auto pages_at = [&](std::uint64_t iteration) {
      std::vector<PageNumber> pages;
      for (const Stream& stream : streams) {
        const std::uint64_t start = stream.first + stream.step * iteration;
        pages.push_back(PageNumber::containing(start));
        pages.push_back(PageNumber::containing(start + stream.size - 1));
      }
      return pages;
    };

    std::vector<int> runs(count);
    for (const Batch& batch : divide(streams, count, in_order, nodes_of)) {
      REQUIRE((!in_order || batch.slices.size() == 1));
      REQUIRE(std::ranges::all_of(
          batch.pages, [&](PageNumber page) { return (nodes_of(page) >> batch.node & 1U) != 0; }));
      const auto is_sent = [&](PageNumber page) {
        return std::ranges::binary_search(batch.pages, page);
      };
      for (const Slice slice : batch.slices) {
        for (std::uint64_t next = slice.first; next < slice.first + slice.count; ++next)
          runs.at(next) += std::ranges::all_of(pages_at(next), is_sent) ? 1 : 2;
      }
    }
    std::vector<int> wanted;
    for (std::uint64_t iteration = 0; iteration < count; ++iteration) {
      NodeSet able = ~NodeSet{};
      for (const PageNumber page : pages_at(iteration)) able &= nodes_of(page);
      wanted.push_back(able != 0 ? 1 : 0);
    }
    REQUIRE(runs == wanted);
  }
}

TEST_CASE("nodes that all hold an array get equal shares of it") {
  const std::array streams{Stream{gib(1).count, 8, 8}};
  std::map<unsigned, std::size_t> pages;
  for (const Batch& batch :
       divide(streams, mib(96).count / 8, false, [](PageNumber) { return 7; })) {
    CHECK(batch.pages.size() <= kBatchPages.count);
    pages[batch.node] += batch.pages.size();
  }
  CHECK(pages == std::map<unsigned, std::size_t>{{0, 8192}, {1, 8192}, {2, 8192}});
}

TEST_CASE("a reduction in slices gives what it gives whole") {
  using Step = std::uint16_t (*)(std::uint16_t, std::uint16_t);
  using Word = std::uint16_t;
  const std::map<Role, Step> steps{
      {Role::sum, [](Word one, Word other) -> Word { return one + other; }},
      {Role::exclusive_or, [](Word one, Word other) -> Word { return one ^ other; }},
      {Role::all_bits, [](Word one, Word other) -> Word { return one & other; }},
      {Role::any_bits, [](Word one, Word other) -> Word { return one | other; }},
      {Role::signed_min,
       [](Word one, Word other) -> Word {
         return std::min(std::int16_t(one), std::int16_t(other));
       }},
      {Role::signed_max,
       [](Word one, Word other) -> Word {
         return std::max(std::int16_t(one), std::int16_t(other));
       }},
      {Role::unsigned_min, [](Word one, Word other) { return std::min(one, other); }},
      {Role::unsigned_max, [](Word one, Word other) { return std::max(one, other); }}};
  std::mt19937 random(1);
  for (const auto& [role, step] : steps) {
    const Shape shape{.state_count = 1, .stream_count = 1, .roles = {role}, .bits = {16}};
    for (int round = 0; round < 200; ++round) {
      auto whole = static_cast<Word>(random());
      const Values first{whole};
      std::uint64_t together = whole;
      for (int slice = 0; slice < 3; ++slice) {
        auto part = static_cast<Word>(start_of(shape, first, {}, 0)[0]);
        for (auto left = random() % 3; left > 0; --left) {
          const auto value = static_cast<Word>(random());
          whole = step(whole, value);
          part = step(part, value);
        }
        together = joined(role, 16, together, part);
      }
      REQUIRE(together == whole);
    }
  }
}

TEST_CASE("a log makes the same memory as the stores did") {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::array<std::uint64_t, 256> room{};
    LogWriter log(std::as_writable_bytes(std::span(room)));
    std::array<std::byte, 80> direct{};
    for (int store = 0; store < 20; ++store) {
      const std::size_t address = random() % 64;
      const std::size_t size = 1 + random() % 16;
      const auto filler = static_cast<std::byte>(random());
      std::fill_n(log.place(&log, address, size), size, filler);
      std::fill_n(&direct.at(address), size, filler);
    }
    std::array<std::byte, 80> replayed{};
    REQUIRE(for_each_store(log.bytes(), [&](ByteRange entry, const std::byte* bytes) {
      std::copy_n(bytes, entry.size, &replayed.at(entry.address));
    }));
    REQUIRE(replayed == direct);
  }
}

}  // namespace
}  // namespace far::offload
