#include <fstream>
#include <random>

#include "base/log.h"
#include "client/pager/tables/patched_store.h"
#include "tests/store/simulated_cluster.h"
#include "tests/store/store_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using Content = std::array<std::byte, kPageSize>;

/// Some pages in a PatchedStore, and what each should hold.
class Patcher {
 public:
  struct Page {
    Slot slot = Slot::none;
    Content expected{};
  };

  Patcher(std::uint64_t seed, std::size_t count) : random(seed), pages(count) {
    log::start("fard", log::Level::none);
    cluster_.add_node();
    restart();
    for (Page& page : pages) {
      std::ranges::generate(page.expected, [&] { return static_cast<std::byte>(random()); });
      page.slot = put(page.expected.data());
    }
  }

  /// As after a kill. `meddle` runs in between. Returns whether every page's slot is still valid.
  bool restart(const std::function<void()>& meddle = [] {}) {
    store.reset();
    below_.reset();
    meddle();
    below_ = cluster_.open_store({.state_dir = state_.path,
                                  .memnodes = {SimulatedCluster::kName},
                                  .slab_size = mib(2),
                                  .write_buffer = mib(2)});
    store.emplace(*below_, log_path(), kib(32));
    store->add_memory(buffer_.bytes());
    const std::size_t invalid = std::erase_if(pages, [&](const Page& page) {
      return page.slot != Slot::none && !store->is_valid(page.slot);
    });
    for (const Page& page : pages) {
      if (page.slot != Slot::none) store->retain(page.slot);
    }
    store->finish_recovery();
    below_->finish_recovery();
    return invalid == 0;
  }
  std::filesystem::path log_path() const { return state_.path / "patches"; }

  /// Returns whether the store took it.
  bool patch(Page& page, std::size_t longest) {
    const std::size_t offset = random() % kPageSize;
    std::vector<std::byte> bytes(1 + random() % std::min(longest, kPageSize - offset));
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
    while (store->find_room(1, bytes.size()) != PatchedStore::Room::now) merge();
    const std::size_t after = random() % std::min(bytes.size(), PatchLog::Gap::kMost);
    const std::size_t gap =
        random() % (1 + std::min(kPageSize - offset - bytes.size(), PatchLog::Gap::kMost));
    const Slot slot =
        store->patch(page.slot, offset, bytes, {},
                     {static_cast<std::uint8_t>(after), static_cast<std::uint8_t>(gap)});
    if (slot == Slot::none) return false;
    if (slot != page.slot) store->release(std::exchange(page.slot, slot));
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      page.expected.at(offset + at + (at < after ? 0 : gap)) = bytes[at];
    }
    return true;
  }

  void merge() {
    std::vector<Slot> taken;
    REQUIRE(store->take_for_merge(1, taken));
    REQUIRE(fetch(store->base_of(taken.front())));
    REQUIRE(store->prepare_merge(taken.front(), buffer_.data()));
    store->end_merge(taken.front(), put(buffer_.data()));
    ++merges;
  }

  /// Returns false if the fetch fails.
  bool check(const Page& page) {
    if (!fetch(page.slot)) return false;
    REQUIRE(std::memcmp(buffer_.data(), page.expected.data(), kPageSize) == 0);
    return true;
  }

  std::mt19937_64 random;
  std::vector<Page> pages;
  std::size_t merges = 0;

 private:
  std::size_t poll() {
    cluster_.sleep_until(cluster_.now() + std::chrono::microseconds(100));
    return store->poll(cluster_.now(), std::span(&result_, 1));
  }
  Slot put(const std::byte* content) {
    store->want_free_slots(Pages{64});
    while (store->free_slots() == Pages{} || store->free_buffers() == Pages{}) poll();
    Slot slot{};
    store->put(std::span(&content, 1), std::span(&slot, 1), {}, KeyId::secret, {});
    return slot;
  }
  bool fetch(Slot slot) {
    store->fetch(0, std::span(&slot, 1), buffer_.data(), Urgency::demand);
    while (poll() == 0) {
    }
    return result_.ok;
  }

  TemporaryDirectory state_;
  SimulatedCluster cluster_{1};
  Mapping buffer_ = Mapping::anonymous(Bytes{kPageSize});
  FetchResult result_;
  std::unique_ptr<NodeStore> below_;

 public:
  std::optional<PatchedStore> store;
};

void flip_byte(const std::filesystem::path& path, std::streamoff offset) {
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  const int before = file.seekg(offset).get();
  file.seekp(offset).put(static_cast<char>(before ^ 0x10));
}

TEST_CASE("a patched page keeps its bytes through copies, merges and restarts") {
  Patcher patcher(GENERATE(1, 2), 12);
  auto& pages = patcher.pages;
  std::size_t refused = 0;
  for (int step = 0; step < 3000; ++step) {
    Patcher::Page& page = pages[patcher.random() % pages.size()];
    const std::uint64_t action = patcher.random() % 200;
    if (action == 0) {
      REQUIRE(patcher.restart());
    } else if (action < 4) {
      const Patcher::Page other = pages[patcher.random() % pages.size()];
      patcher.store->retain(other.slot);
      patcher.store->release(std::exchange(page, other).slot);
    } else if (action < 20) {
      REQUIRE(patcher.check(page));
    } else if (!patcher.patch(page, action % 2 == 0 ? 64 : kPageSize)) {
      ++refused;
    }
  }
  CHECK(patcher.merges > 100);
  // Those that were shared before they were merged.
  CHECK(refused > 0);
  for (const Patcher::Page& page : pages) REQUIRE(patcher.check(page));
  for (const Patcher::Page& page : pages) patcher.store->release(page.slot);
  CHECK(patcher.store->fullness() == 0);
}

TEST_CASE("a page that is patched again and again is left to be fetched") {
  Patcher patcher(1, 1);
  std::size_t taken = 0;
  while (taken < 1000 && patcher.patch(patcher.pages.front(), 8)) ++taken;
  CHECK(taken == 256);
  REQUIRE(patcher.restart());
  REQUIRE(patcher.check(patcher.pages.front()));
}

TEST_CASE("damage to the log of patches is never taken for data") {
  // Its head, tail and size, each field of its first patch and a byte of it, and the first alias.
  const std::streamoff offset =
      GENERATE(0, 8, 16, 4096, 4104, 4108, 4112, 4114, 4116, 4120, 3 * 4096 + 32768);
  Patcher patcher(1, 1);
  for (int count = 0; count < 3; ++count) REQUIRE(patcher.patch(patcher.pages.front(), 64));
  if (offset / 4096 == 1) {
    flip_byte(patcher.log_path(), offset);
    CHECK(!patcher.check(patcher.pages.front()));
    flip_byte(patcher.log_path(), offset);
  }
  REQUIRE(patcher.check(patcher.pages.front()));
  CHECK(!patcher.restart([&] { flip_byte(patcher.log_path(), offset); }));
}

}  // namespace
}  // namespace far::testing
