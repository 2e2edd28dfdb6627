#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "base/digest.h"
#include "base/error.h"
#include "tests/store/simulated_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;
using PageBytes = std::array<std::byte, kPageSize>;

DigestKey key_from(std::uint32_t seed) {
  DigestKey key{};
  std::ranges::generate(key.words, std::mt19937(seed));
  return key;
}

bool holds(NodeStore& store, Slot slot, std::uint64_t content) {
  PageBytes page{};
  fill_page(page.data(), content);
  return store.holds(slot, page.data());
}

/// Empty if it starts.
std::string refusal(StoreUser& user) {
  try {
    user.start();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

bool mentions(const std::string& text, std::string_view part) {
  UNSCOPED_INFO(text);
  return text.find(part) != std::string::npos;
}

TEST_CASE("every version of the digest agrees, and depends on the key") {
  const DigestKey key = key_from(1);
  std::vector<std::byte> memory(2 * kPageSize);
  for (std::uint64_t content = 0; content < 20; ++content) {
    const auto page = std::span(memory).subspan(content);
    fill_page(page.data(), content);
    const Digest portable = digest_functions().back()(key, page.data());
    for (const DigestFunction function : digest_functions()) {
      CHECK(function(key, page.data()) == portable);
      CHECK(function(key_from(2), page.data()) != portable);
    }
  }
}

TEST_CASE("every bit of a page changes its digest") {
  const DigestKey key = key_from(1);
  const DigestFunction digest = digest_functions().front();
  PageBytes page{};
  std::set<Digest> seen{digest(key, page.data())};
  for (std::size_t bit = 0; bit < kPageSize * 8; ++bit) {
    page[bit / 8] = std::byte{1} << bit % 8;
    seen.insert(digest(key, page.data()));
    page[bit / 8] = {};
  }
  CHECK(seen.size() == kPageSize * 8 + 1);
}

TEST_CASE("nothing is leased until slots are wanted, and an idle store seldom wakes") {
  SimulatedUser user(1);
  user.start();
  user.wait(1s);
  CHECK(user.cluster.nodes[0].leased() == Bytes{});
  CHECK_FALSE(user.store->full());

  user.write(to_pages(mib(4)));
  user.wait(5s);
  user.wake_ups = 0;
  user.wait(100s);
  CHECK(user.wake_ups < 300);
}

TEST_CASE("a run of pages is written and read in one piece") {
  SimulatedUser user(1);
  user.start();
  user.store->want_free_slots(kChunkPages);
  user.wait_until([&] { return user.store->free_slots() >= kChunkPages; });
  const auto pages = user.put(200);
  user.wait_until_healthy();
  CHECK(user.cluster.extents == 1);
  CHECK(user.read(pages));
  CHECK(user.cluster.extents == 2);
}

TEST_CASE("a page is served from the buffer until a node has it, and not sent if freed by then") {
  SimulatedUser user(1);
  user.start_with(kib(4));
  const Bytes written = user.node(0).written;
  user.release(user.put(10));
  user.wait_until_healthy();
  CHECK(user.node(0).written == written);

  SimulatedCluster::stop(user.cluster.nodes[0]);
  CHECK(user.read(user.put(10)));
  CHECK(user.node(0).read == Bytes{});
}

TEST_CASE("a small heap spreads over all the nodes") {
  SimulatedUser user(4);
  user.options.slab_size = mib(16);
  user.start();
  user.store->want_free_slots(kChunkPages);
  user.wait(50ms);
  user.write(to_pages(mib(16)));
  for (std::size_t index = 0; index < 4; ++index) CHECK(user.node(index).used == mib(4));
}

TEST_CASE("a slot is held by its content, for as long as anyone refers to it") {
  SimulatedUser user(1);
  const auto pages = user.start_with(kib(4));
  const Slot slot = pages[0].slot;
  CHECK(holds(*user.store, slot, pages[0].content));
  CHECK_FALSE(holds(*user.store, slot, pages[0].content + 1));
  CHECK_FALSE(user.store->is_valid(Slot::none));
  CHECK_FALSE(user.store->is_valid(Slot{~0U}));

  constexpr int kMoreThanSixteenBits = 70'000;
  for (int count = 0; count < kMoreThanSixteenBits; ++count) user.store->retain(slot);
  for (int count = 0; count < kMoreThanSixteenBits; ++count) user.store->release(slot);
  CHECK(user.store->status().used == Pages{1});
  user.store->release(slot);
  CHECK(user.store->status().used == Pages{});
}

TEST_CASE("empty slabs go back within seconds, and closing returns the rest") {
  SimulatedUser user(1);
  const auto pages = user.start_with(mib(16));
  user.release(std::span(pages).subspan(1));
  user.wait(2s);
  CHECK(user.cluster.nodes[0].leased() == mib(2));
  user.store->close();
  CHECK(user.cluster.nodes[0].sessions.empty());
  user.start();
  CHECK_FALSE(user.store->is_valid(pages[0].slot));
}

TEST_CASE("full nodes make a full store, until they have room again") {
  SimulatedUser user(1);
  user.cluster.nodes[0].capacity = mib(4);
  const auto pages = user.start_with(mib(8));
  CHECK(pages.size() == to_pages(mib(4)).count);
  CHECK(user.store->full());
  user.cluster.nodes[0].capacity = mib(8);
  user.wait(2s);
  CHECK(user.write(to_pages(mib(8))).size() == pages.size());
  CHECK(user.read(pages));
}

TEST_CASE("a full node does not quietly cost pages their second replica") {
  SimulatedUser user(2, 2);
  user.cluster.nodes[0].capacity = mib(4);
  CHECK(user.start_with(mib(8)).size() == to_pages(mib(4)).count);
  CHECK(user.store->full());
}

TEST_CASE("a reservation is leased up front and kept, or shown to be too large") {
  SimulatedUser user(2);
  user.start();
  user.store->reserve(to_pages(mib(100)));
  user.wait(10s);
  CHECK(user.store->leased_slots() == to_pages(mib(100)));
  user.store->reserve(to_pages(mib(200)));
  user.wait(1s);
  CHECK(user.store->full());
  CHECK(user.store->leased_slots() == to_pages(mib(128)));
  user.store->reserve({});
  user.wait(2s);
  CHECK(user.cluster.nodes[0].leased() + user.cluster.nodes[1].leased() == Bytes{});
}

TEST_CASE("auto takes RDMA where it connects, and TCP elsewhere") {
  SimulatedUser user(2);
  user.cluster.host_has_rdma = true;
  for (SimulatedNode& node : user.cluster.nodes) node.has_rdma = true;
  user.cluster.nodes[1].rdma_broken = true;
  const auto pages = user.start_with(mib(8));
  CHECK(user.store->transport() == "rdma+tcp");
  CHECK(user.node(1).transport == "tcp");

  user.cluster.nodes[1].rdma_broken = false;
  user.start(pages);
  CHECK(user.read(pages));
  CHECK(user.store->transport() == "rdma");
}

TEST_CASE("asking for RDMA never gives TCP") {
  SimulatedUser user(1);
  user.options.transport = TransportChoice::rdma;
  CHECK(mentions(refusal(user), "no RDMA device"));
  user.cluster.host_has_rdma = true;
  user.start();
  user.wait(1s);
  CHECK(mentions(user.store->why_no_node().value_or(""), "the node offers no RDMA"));
}

TEST_CASE("wrong options are refused with their cure") {
  SimulatedUser user(1);
  const StoreOptions good = user.options;
  user.options.placement = "roundrobin";
  CHECK(mentions(refusal(user), "use one of: round-robin"));
  (user.options = good).replicas = 5;
  CHECK(mentions(refusal(user), "from 1 to 4"));
  (user.options = good).memnodes = {"no-port"};
  CHECK(mentions(refusal(user), "HOST:PORT"));
  (user.options = good).slab_size = mib(3);
  CHECK(mentions(refusal(user), "power of two"));
}

TEST_CASE("a new daemon sends what the last one had buffered, and frees what nobody claims") {
  SimulatedUser user(1);
  user.start_with(mib(5));
  const auto unsent = user.put(100);
  user.start(unsent);
  user.wait_until_healthy();
  CHECK(user.node(0).written == to_bytes(Pages{100}));
  CHECK(user.read(unsent));
  user.wait(2s);
  CHECK(user.store->status().used == Pages{100});
  CHECK(user.cluster.nodes[0].leased() == mib(2));
}

void flip_byte(const std::filesystem::path& path, std::streamoff offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(offset).get();
  file.seekp(offset).put(static_cast<char>(byte ^ 0x40));
}

TEST_CASE("damaged state is refused by name") {
  const std::string name = GENERATE("store", "slabs", "digests", "buffer-slots", "buffers");
  SimulatedUser user(1);
  user.start_with(mib(1));
  user.store.reset();
  const std::filesystem::path path = user.options.state_dir / name;
  SECTION("missing") { std::filesystem::remove(path); }
  SECTION("cut short") { std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1); }
  SECTION("not ours") { flip_byte(path, 0); }
  SECTION("of another version") { flip_byte(path, 8); }
  CHECK(mentions(refusal(user), path.string()));
}

TEST_CASE("no damage to the state makes a fetch give wrong bytes") {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 100; ++round) {
    SimulatedUser user(1, 1, round);
    auto pages = user.start_with(kib(32));
    for (const Stored& page : user.put(8)) pages.push_back(page);
    user.store.reset();
    // The span of each file that is in use.
    const std::array<std::pair<const char*, std::uint32_t>, 5> files{{{"store", 5000},
                                                                      {"slabs", 400},
                                                                      {"digests", 8500},
                                                                      {"buffer-slots", 32},
                                                                      {"buffers", 9000}}};
    const auto& [name, span] = files.at(random() % files.size());
    flip_byte(user.options.state_dir / name,
              static_cast<std::streamoff>(kPageSize + random() % span));
    try {
      user.start(pages);
    } catch (const Error&) {
      ++refused;
      continue;
    }
    CHECK_NOTHROW(user.read(pages));
  }
  CHECK(refused > 10);
}

}  // namespace
}  // namespace far::testing
