// Whatever a node or the state holds, a line is right or null, and a node learns nothing from it.

#include <algorithm>
#include <fstream>
#include <set>

#include "client/store/slots/line_mac.h"
#include "client/store/slots/tag_link.h"
#include "tests/store/line_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;
using store::Block;

/// Has two pages and their tag page at the start of its first slab.
class TwoPages : public LineUser {
 public:
  explicit TwoPages(bool sealed, std::size_t replicas = 1) : LineUser(replicas, replicas, sealed) {
    pages = start_with(kib(8));
  }

  // What a node holds. Lines count on from the first page into the second.
  std::span<std::byte> slab(std::size_t node = 0) {
    return cluster.nodes[node].sessions.begin()->second.slabs.begin()->second.bytes();
  }
  std::span<std::byte> held_line(std::size_t index, std::size_t node = 0) {
    return slab(node).subspan(index * line.count, line.count);
  }
  std::span<std::byte> held_tag(std::size_t index, std::size_t node = 0) {
    return slab(node).subspan(2 * kPageSize + index * sizeof(Block), sizeof(Block));
  }
  std::size_t read_all_lines() { return read_lines(lines_of(pages, line)); }

  std::vector<Stored> pages;
};

TEST_CASE("every version of the lines' hash gives the same result, which each bit changes") {
  std::mt19937 random(1);
  store::LineHashKey key{};
  std::ranges::generate(key.words, random);
  const Bytes line{GENERATE(64U, 256U, 2048U)};
  std::vector<std::byte> bytes(2 * line.count + 1);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  std::set<std::uint64_t> sums;
  for (std::size_t bit = 0; bit < 8 * line.count; ++bit) {
    bytes[1 + line.count + bit / 8] ^= std::byte{1} << bit % 8;
    std::set<std::array<store::LineHash, 2>> results;
    for (const store::LineHashFunction hash : store::line_hash_functions()) {
      std::array<store::LineHash, 2> hashes{};
      hash(key, &bytes[1], line, hashes);
      results.insert(hashes);
      sums.insert(hashes[1].begin(), hashes[1].end());
    }
    REQUIRE(results.size() == 1);
  }
  CHECK(sums.size() == 8 * line.count * store::LineHashKey::kPasses);
}

TEST_CASE("a tag depends on the store's secret, the page, the offset and the size") {
  const std::array<std::byte, 128> zeros{};
  const auto tag = [&](std::uint64_t secret, Digest page, std::uint64_t offset, Bytes line) {
    Block block = store::LineMac::name(page, offset, line);
    store::LineMac({secret}).sign(zeros.data(), line, {&block, 1});
    return block;
  };
  const std::set tags{tag(1, {}, 0, Bytes{64}),          tag(2, {}, 0, Bytes{64}),
                      tag(1, {{1, 0, 0}}, 0, Bytes{64}), tag(1, {{0, 1, 0}}, 0, Bytes{64}),
                      tag(1, {{0, 0, 1}}, 0, Bytes{64}), tag(1, {}, 128, Bytes{64}),
                      tag(1, {}, 0, Bytes{128})};
  CHECK(tags.size() == 7);
}

TEST_CASE("a line with a flipped bit, in it or in its tag, is not served, and its node is blamed") {
  TwoPages user(GENERATE(false, true));
  const std::size_t at = GENERATE(0U, 15U);
  (GENERATE(false, true) ? user.held_tag(17)[at] : user.held_line(17)[at * 17]) ^= std::byte{4};
  CHECK(user.read_all_lines() == 31);
  CHECK(user.bad_pages() == 1);
  CHECK(user.store->status().short_of_replicas > Pages{});
}

TEST_CASE("lines that a node swaps, with their tags, are not served") {
  TwoPages user(GENERATE(false, true));
  // Within a page, and at the same place in two.
  const std::size_t other = GENERATE(2U, 17U);
  std::ranges::swap_ranges(user.held_line(1), user.held_line(other));
  std::ranges::swap_ranges(user.held_tag(1), user.held_tag(other));
  CHECK(user.read_all_lines() == 30);
}

TEST_CASE("a node that replays the lines and tags of a slot's last page is caught") {
  TwoPages user(GENERATE(false, true));
  const std::vector<std::byte> recorded(user.slab().begin(), user.slab().end());
  // It keeps the slab leased. A new store starts at the first free slot.
  const std::vector<Stored> kept = user.write(Pages{1});
  user.wait_until_healthy();
  user.start(kept);
  const Slot old = std::exchange(user.pages, user.write(Pages{2})).front().slot;
  user.wait_until_healthy();
  REQUIRE(user.pages.front().slot == old);
  REQUIRE(user.read_all_lines() == 32);
  std::ranges::copy(recorded, user.slab().begin());
  CHECK(user.read_all_lines() == 0);
}

TEST_CASE("a page that is sealed by line is checked when it is fetched whole") {
  TwoPages user(true);
  user.held_line(GENERATE(0U, 15U))[100] ^= std::byte{1};
  CHECK_FALSE(user.read(std::span(user.pages).first(1)));
  CHECK(user.read(std::span(user.pages).last(1)));
}

TEST_CASE("with one replica, a bad tag costs its lines but no page, and is blamed only once") {
  TwoPages user(GENERATE(false, true));
  const auto others = user.write(Pages{2});
  user.wait_until_healthy();
  user.held_tag(0)[0] ^= std::byte{1};
  REQUIRE(user.read_all_lines() == 31);
  CHECK(user.read(user.pages));
  user.wait_until_healthy();
  CHECK(user.read_all_lines() == 31);
  CHECK(user.bad_pages() == 1);
  CHECK(user.store->status().short_of_replicas == Pages{});
  CHECK(user.read(user.pages));
  CHECK(user.read_by_line(others));
}

TEST_CASE("a replica with a bad line or tag is mended from another") {
  TwoPages user(GENERATE(false, true), 2);
  // Whichever node is asked, one line is wrong there.
  user.held_line(1, 0)[0] ^= std::byte{1};
  user.held_tag(2, 1)[0] ^= std::byte{1};
  for (int round = 0; round < 2; ++round) {
    user.read_all_lines();
    user.wait_until_healthy();
  }
  CHECK(user.bad_pages() > 0);
  CHECK(user.read_all_lines() == 32);
}

TEST_CASE("a node sees no block twice among sealed pages, though they and their tags repeat") {
  LineUser user(1, 1, true);
  user.marker = std::string(kPageSize, 'x');
  auto pages = user.start_with(kib(8));
  user.start(pages);
  user.write(Pages{2});
  user.wait_until_healthy();
  const Mapping& slab = user.cluster.nodes[0].sessions.begin()->second.slabs.begin()->second;
  const std::span blocks(slab.as<Block>(), 6 * kPageSize / sizeof(Block));
  CHECK(std::set(blocks.begin(), blocks.end()).size() == blocks.size());
}

TEST_CASE("lines of pages that were sealed late give null, and no node is blamed") {
  TwoPages user(false);
  user.cluster.add_node().on_this_machine = false;
  user.wait(10s);
  REQUIRE_FALSE(user.store->drain(user.cluster.nodes[0].address));
  while (user.node(0).drain != DrainState::done) user.read_all_lines();
  CHECK(user.read_all_lines() == 0);
  CHECK(user.bad_pages() == 0);
  CHECK(user.read(user.pages));
  CHECK(user.read_by_line(user.write(Pages{1})));
}

TEST_CASE("a page whose link is damaged loses its lines, and nothing else") {
  TwoPages user(GENERATE(false, true));
  const std::size_t bit = GENERATE(range(0U, 64U));
  user.store.reset();
  std::fstream file(user.options.state_dir / "links");
  const auto at = static_cast<std::streamoff>(
      kPageSize + static_cast<std::size_t>(user.pages[0].slot) * sizeof(store::TagLink) + bit / 8);
  const int byte = file.seekg(at).get();
  file.seekp(at).put(static_cast<char>(byte ^ 1 << bit % 8)).flush();
  user.start(user.pages);
  CHECK(user.read(user.pages));
  CHECK(user.read_all_lines() == 16);
  CHECK(user.bad_pages() == 0);
  user.release(user.pages);
  CHECK(user.store->status().used == Pages{});
}

TEST_CASE("a page that is damaged in the write buffer gives no line") {
  LineUser user(1, 1, GENERATE(false, true));
  user.start();
  const auto lines = lines_of(user.write(Pages{1}), user.line);
  const auto path = user.options.state_dir / "buffers";
  std::fstream file(path);
  const std::string damage(std::filesystem::file_size(path) - kPageSize, 'x');
  SimulatedCluster::stop(user.cluster.nodes[0]);
  REQUIRE(user.read_lines(lines) == lines.size());
  file.seekp(kPageSize) << damage << std::flush;
  CHECK(user.read_lines(lines) == 0);
}

TEST_CASE("a state that has lost its links is refused by name") {
  TwoPages user(false);
  user.store.reset();
  std::filesystem::remove(user.options.state_dir / "links");
  CHECK_THROWS_WITH(user.start(user.pages), Catch::Contains("links"));
}

}  // namespace
}  // namespace far::testing
