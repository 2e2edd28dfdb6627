// Short lines are served whenever a copy can answer, and are the page's own bytes.

#include <algorithm>
#include <set>

#include "tests/store/line_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

TEST_CASE("lines of every size are the page's bytes, from the buffer and from a node") {
  LineUser user(2, 1, GENERATE(false, true));
  user.line = Bytes{GENERATE(64U, 128U, 256U, 512U, 1024U, 2048U)};
  user.start();
  const auto pages = user.write(Pages{100});
  REQUIRE(user.store->status().buffered > Pages{100});
  const auto first = lines_of(std::span(pages).first(1), user.line);
  CHECK(user.read_lines(first) == first.size());
  CHECK(user.bytes_read() == Bytes{});

  user.wait_until_healthy();
  auto lines = lines_of(pages, user.line);
  std::ranges::shuffle(lines, std::mt19937(1));
  CHECK(user.read_lines(lines) == lines.size());
  CHECK(user.bytes_read() == (user.line + PageStore::kLineTag) * lines.size());
  CHECK(user.read(pages));
}

TEST_CASE("a batch takes one request for each node, and the store expects it soon") {
  LineUser user(3);
  const auto pages = user.start_with(mib(12));
  std::vector<LineRead> reads;
  for (std::size_t index = 0; index < 400; ++index) reads.push_back({pages[index * 7].slot});
  std::ranges::shuffle(reads, std::mt19937(1));
  const Mapping target = Mapping::anonymous(kib(128));
  user.store->add_memory(target.bytes());
  const std::uint64_t before = user.cluster.requests;
  std::optional<FetchResult> result;
  user.on_result = [&](FetchResult one) { result = one; };
  user.store->fetch_lines(1023, reads, user.line, target.data(), Urgency::demand);
  CHECK(user.cluster.requests - before == 3);
  CHECK(user.store->expects_answer_soon());
  user.wait_until([&] { return result.has_value(); });
  CHECK(result->tag == 1023);
  CHECK_FALSE(user.store->expects_answer_soon());
  CHECK(std::ranges::count(reads, nullptr, &LineRead::bytes) == 0);
}

TEST_CASE("lines that have no tags give null at once, beside those that have") {
  LineUser user(1, 1, GENERATE(false, true));
  user.line = {};
  const auto whole = user.start_with(kib(8));
  user.line = Bytes{256};
  CHECK(user.read_lines(lines_of(whole, user.line)) == 0);
  CHECK_FALSE(std::filesystem::exists(user.options.state_dir / "links"));

  const auto tagged = user.write(Pages{1});
  user.line = Bytes{512};
  const auto other = user.write(Pages{1});
  user.wait_until_healthy();
  const std::vector<StoredLine> mixed{
      {whole[0], 0}, {tagged[0], 512}, {other[0], 256}, {other[0], 4096}, {other[0], 512}};
  CHECK(user.read_lines(mixed) == 1);
  CHECK(user.bytes_read() == Bytes{512 + 16});
  CHECK(user.read_lines({}) == 0);
}

TEST_CASE("a line is served when its page has left the buffer and its tags have not") {
  LineUser user(1, 1, GENERATE(false, true));
  user.options.write_buffer = mib(4);
  user.start();
  user.store->want_free_slots(kChunkPages);
  user.wait(50ms);
  // The pages fill one write, and their tags make another, which may end first or last.
  std::set<Pages> seen;
  for (int round = 0; round < 40; ++round) {
    const auto pages = user.put(256);
    user.wait_until([&] { return user.store->status().buffered < Pages{256 + 16}; });
    seen.insert(user.store->status().buffered);
    const std::vector<StoredLine> lines{{pages.front(), 256}, {pages.back(), 3840}};
    REQUIRE(user.read_lines(lines) == 2);
    user.wait_until_healthy();
    user.release(pages);
  }
  CHECK(seen.contains(Pages{16}));
  CHECK(seen.contains(Pages{256}));
}

TEST_CASE("tags take no more than their room, in slabs full of holes too, and all come back") {
  LineUser user(2);
  user.line = Bytes{GENERATE(64U, 256U, 2048U)};
  std::vector<Stored> heap = user.start_with(mib(6));
  user.store->want_free_slots(kChunkPages);
  for (int round = 0; round < 200; ++round) {
    const Pages count{1 + user.cluster.pick(200)};
    for (std::size_t freed = 0; freed < count.count; ++freed) {
      std::swap(heap[user.cluster.pick(heap.size())], heap.back());
      user.store->release(heap.back().slot);
      heap.pop_back();
    }
    user.wait_until_healthy();
    user.wait_until([&] { return user.store->free_slots() >= kChunkPages; });
    const StoreStatus before = user.store->status();
    const std::vector<Stored> pages = user.put(count.count);
    const Pages room = count + PageStore::room_for_tags(count, user.line);
    REQUIRE(user.store->status().used == before.used + room);
    REQUIRE(user.store->status().buffered == room);
    heap.insert(heap.end(), pages.begin(), pages.end());
  }
  user.wait_until_healthy();
  CHECK(user.read_by_line(heap));
  if (GENERATE(false, true)) user.start(heap);
  user.release(heap);
  CHECK(user.store->status().used == Pages{});
}

TEST_CASE("pages that come faster than slabs are leased all get tags, and can fill the nodes") {
  LineUser user(1);
  user.line = Bytes{GENERATE(256U, 1024U)};
  user.options.write_buffer = mib(64);
  user.cluster.nodes[0].slowness = 20ms;
  const auto pages = user.start_with(mib(40));
  user.cluster.nodes[0].slowness = {};
  CHECK(user.read_by_line(pages));
  user.write(to_pages(mib(64)));
  CHECK(user.store->status().free <= PageStore::room_for_tags(Pages{128}, user.line));
}

TEST_CASE("pages that leave no room for their tags are stored without") {
  LineUser user(1);
  const bool short_of_buffers = GENERATE(false, true);
  user.cluster.nodes[0].capacity = short_of_buffers ? mib(4) : mib(2);
  user.options.write_buffer = short_of_buffers ? mib(2) : mib(4);
  user.start();
  user.store->want_free_slots(kChunkPages * 2);
  user.wait(50ms);
  const auto pages = user.put(500);
  CHECK(user.store->status().used == Pages{500});
  user.wait_until_healthy();
  CHECK(user.read_lines(lines_of(pages, user.line)) == 0);
  CHECK(user.read(pages));
}

TEST_CASE("pages are stored without tags while the table of links cannot be made") {
  LineUser user(1);
  std::filesystem::create_directory(user.options.state_dir / "links");
  const auto pages = user.start_with(kib(64));
  CHECK(user.read_lines(lines_of(pages, user.line)) == 0);
  CHECK(user.read(pages));
  std::filesystem::remove(user.options.state_dir / "links");
  user.wait(10s);
  CHECK(user.read_by_line(user.write(Pages{1})));
}

TEST_CASE("a slot that is used again does not keep its old tags, even after a restart") {
  LineUser user(1);
  const auto first = user.start_with(kib(8));
  const auto kept = std::span(first).subspan(1);
  user.start(kept);
  const Bytes line = std::exchange(user.line, {});
  const auto second = user.write(Pages{1});
  user.wait_until_healthy();
  REQUIRE(second[0].slot == first[0].slot);
  user.line = line;
  CHECK(user.read_lines(lines_of(second, line)) == 0);
  CHECK(user.bytes_read() == Bytes{});
  user.release(second);
  CHECK(user.store->status().used == Pages{2});
  CHECK(user.read_by_line(kept));
}

TEST_CASE("lines outlive a daemon that dies after any number of turns") {
  LineUser user(2, 2, GENERATE(false, true));
  auto pages = user.start_with(kib(64));
  for (int turns = 0; turns < 40; ++turns) {
    for (const Stored& page : user.write(Pages{20})) pages.push_back(page);
    for (int turn = 0; turn < turns; ++turn) user.turn(user.now() + 10us);
    user.start(pages);
    user.wait(50ms);
    REQUIRE(user.read_by_line(pages));
  }
  user.wait_until_healthy();
  user.release(pages);
  CHECK(user.store->status().used == Pages{});
}

TEST_CASE("lines follow their pages through a node's death, a rebuild and a drain") {
  LineUser user(4, 2, GENERATE(false, true));
  const auto pages = user.start_with(mib(5));
  user.cluster.kill(user.cluster.nodes[0]);
  user.wait(10ms);
  CHECK(user.read_by_line(pages));
  user.wait(3s);
  user.wait_until_healthy();

  REQUIRE_FALSE(user.store->drain(user.cluster.nodes[1].address));
  while (user.node(1).drain != DrainState::done) REQUIRE(user.read_by_line(pages));
  user.cluster.kill(user.cluster.nodes[1]);
  user.cluster.kill(user.cluster.nodes[2]);
  user.wait(10ms);
  CHECK(user.read_by_line(pages));
  CHECK(user.bad_pages() == 0);
}

TEST_CASE("lines do not wait for a node that is out") {
  LineUser user(1);
  const auto pages = user.start_with(kib(4));
  const auto lines = lines_of(pages, user.line);
  SimulatedCluster::stop(user.cluster.nodes[0]);
  Instant start = user.now();
  CHECK(user.read_lines(lines) == 0);
  CHECK(user.now() - start < 11s);
  start = user.now();
  CHECK(user.read_lines(lines) == 0);
  CHECK(user.now() - start < 1ms);

  user.cluster.resume(user.cluster.nodes[0]);
  CHECK(user.read(pages));
  CHECK(user.read_by_line(pages));
}

TEST_CASE("lines are not asked of a late node while another has them") {
  LineUser user(2, 2);
  const auto pages = user.start_with(kib(4));
  const std::size_t late = GENERATE(0U, 1U);
  SimulatedCluster::stop(user.cluster.nodes[late]);
  user.put(1);
  user.wait(1s);
  REQUIRE(user.node(late).health == NodeHealth::suspect);
  const Instant start = user.now();
  CHECK(user.read_by_line(pages));
  CHECK(user.now() - start < 10ms);
}

TEST_CASE("lines wait for a late node that has their only copy") {
  LineUser user(1);
  const auto pages = user.start_with(kib(4));
  user.cluster.nodes[0].slowness = 1s;
  user.put(1);
  user.wait(500ms);
  REQUIRE(user.node(0).health == NodeHealth::suspect);
  CHECK(user.read_by_line(pages));
}

TEST_CASE("lines that are read often bring their slab back from a file") {
  LineUser user(1);
  user.cluster.nodes[0].file_backed = true;
  user.options.tier_epoch = 1s;
  user.options.tier_hot_reads = Pages{100};
  const auto pages = user.start_with(kib(64));
  user.cluster.add_node();
  user.wait(20s);
  REQUIRE(user.node(1).used == Bytes{});
  REQUIRE(user.read_by_line(pages));
  user.wait(5s);
  CHECK(user.node(1).used > Bytes{});
}

}  // namespace
}  // namespace far::testing
