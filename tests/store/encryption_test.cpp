#include <algorithm>
#include <cstring>
#include <set>

#include "client/store/slots/page_cipher.h"
#include "tests/store/simulated_user.h"
#include "tests/support/catch.h"

namespace far::testing {
namespace {

using PageBytes = std::array<std::byte, kPageSize>;
using store::Keyring;

class EncryptingUser : public SimulatedUser {
 public:
  explicit EncryptingUser(std::size_t nodes = 1, std::size_t replicas = 1)
      : SimulatedUser(nodes, replicas) {
    options.encryption = Encryption::always;
    marker = "a marker in every page";
  }

  /// What a node holds for the page, which must be in its first slab.
  std::span<std::byte> held(const Stored& page, std::size_t node = 0) {
    const Mapping& slab = cluster.nodes[node].sessions.begin()->second.slabs.begin()->second;
    const auto offset = static_cast<std::size_t>(page.slot) % to_pages(options.slab_size).count;
    return slab.bytes().subspan(offset * kPageSize, kPageSize);
  }
  bool is_exposed(const Stored& page) { return page_has(held(page).data(), page.content, marker); }
  bool reads(const Stored& page) { return read({&page, 1}); }
};

TEST_CASE("a page opens only under its own seal, and only if no bit has changed") {
  std::mt19937_64 random(1);
  Keyring keyring{};
  store::PageCipher cipher(keyring, std::ref(random));
  PageBytes plain{};
  PageBytes sealed{};
  PageBytes opened{};
  fill_page(plain.data(), 1);
  const store::Seal earlier = cipher.seal(plain.data(), opened.data());
  const store::Seal seal = cipher.seal(plain.data(), sealed.data());
  CHECK(sealed != opened);
  CHECK_FALSE(cipher.open(earlier, sealed.data(), opened.data()));
  for (int round = 0; round < 200; ++round) {
    PageBytes damaged = sealed;
    damaged[random() % kPageSize] ^= std::byte{1} << random() % 8;
    REQUIRE_FALSE(cipher.open(seal, damaged.data(), opened.data()));
  }
  Keyring another{.secret = {1}};
  CHECK_FALSE(
      store::PageCipher(another, std::ref(random)).open(seal, sealed.data(), opened.data()));
  REQUIRE(cipher.open(seal, sealed.data(), sealed.data()));
  CHECK(sealed == plain);
}

TEST_CASE(
    "no key meets a nonce twice, through restarts, a rolled-back keyring and a change of key") {
  std::mt19937_64 random(1);
  // A key is changed after 2^32 pages.
  Keyring keyring{.last_nonce = (std::uint64_t{1} << 32U) - 5};
  const Keyring backup = keyring;
  const PageBytes plain{};
  std::vector<std::pair<store::Seal, PageBytes>> sealed;
  std::set<std::pair<std::uint64_t, std::uint64_t>> pairs;
  std::set<std::uint64_t> keys;
  for (int life = 0; life < 40; ++life) {
    if (life == 20) keyring = backup;
    store::PageCipher cipher(keyring, std::ref(random));
    for (int count = 0; count < 10; ++count) {
      auto& [seal, bytes] = sealed.emplace_back();
      seal = cipher.seal(plain.data(), bytes.data());
      REQUIRE(seal.nonce == keyring.last_nonce);
      pairs.emplace(seal.key_id, seal.nonce);
      keys.insert(seal.key_id);
    }
  }
  CHECK(pairs.size() == 400);
  CHECK(keys.size() == 42);
  std::ranges::shuffle(sealed, random);
  store::PageCipher last(keyring, std::ref(random));
  std::set<std::string> texts;
  for (auto& [seal, bytes] : sealed) {
    texts.emplace(reinterpret_cast<const char*>(bytes.data()), 16);
    REQUIRE(last.open(seal, bytes.data(), bytes.data()));
  }
  CHECK(texts.size() == 400);
}

TEST_CASE("pages that a node swaps are caught") {
  EncryptingUser user;
  const auto pages = user.start_with(kib(12));
  REQUIRE(user.read(pages));
  std::ranges::swap_ranges(user.held(pages[0]), user.held(pages[1]));
  CHECK_FALSE(user.reads(pages[0]));
  CHECK_FALSE(user.reads(pages[1]));
  CHECK(user.reads(pages[2]));
}

TEST_CASE("a node that replays what a slot held before is caught, even after a restart") {
  EncryptingUser user;
  const std::vector<Stored> first = user.start_with(kib(8));
  PageBytes recorded{};
  std::ranges::copy(user.held(first[0]), recorded.begin());
  user.release(std::span(first).first(1));
  // A new store starts at the first free slot.
  user.start(std::span(first).subspan(1));
  const Stored second = user.write(Pages{1}).front();
  user.wait_until_healthy();
  REQUIRE(second.slot == first[0].slot);
  REQUIRE(user.reads(second));

  std::ranges::copy(recorded, user.held(second).begin());
  if (GENERATE(false, true)) user.start({&second, 1});
  CHECK_FALSE(user.reads(second));
}

TEST_CASE("a replica that was tampered with is mended from another, still encrypted") {
  EncryptingUser user(2, 2);
  const auto pages = user.start_with(kib(8));
  // Whichever node is asked first, one page is wrong there.
  user.held(pages[0], 0)[0] ^= std::byte{1};
  user.held(pages[1], 1)[0] ^= std::byte{1};
  CHECK(user.read(pages));
  CHECK(user.store->status().repaired > Pages{});
  user.wait_until_healthy();
  CHECK(user.store->status().copied > Pages{});
  for (const Stored& page : pages) {
    CHECK(std::ranges::equal(user.held(page, 0), user.held(page, 1)));
    CHECK_FALSE(user.is_exposed(page));
  }
  CHECK(user.read(pages));
}

TEST_CASE("encrypted pages outlive the daemon, whether sent or still buffered") {
  EncryptingUser user;
  auto pages = user.start_with(kib(64));
  for (int life = 0; life < 3; ++life) {
    for (const Stored& page : user.write(Pages{16})) pages.push_back(page);
    REQUIRE(user.store->status().buffered > Pages{});
    user.start(pages);
    REQUIRE(user.read(pages));
  }
  user.wait_until_healthy();
  CHECK(user.read(pages));
  CHECK(std::ranges::none_of(pages, [&](const Stored& page) { return user.is_exposed(page); }));
}

TEST_CASE("encryption can be turned on and off under pages that have left") {
  EncryptingUser user;
  user.options.encryption = Encryption::never;
  auto pages = user.start_with(kib(4));
  PageBytes content{};
  fill_page(content.data(), pages[0].content, user.marker);
  for (const bool encrypt : {true, false}) {
    user.options.encryption = encrypt ? Encryption::always : Encryption::never;
    user.start(pages);
    pages.push_back(user.write(Pages{1}).front());
    user.wait_until_healthy();
    CHECK(user.is_exposed(pages.back()) == !encrypt);
    CHECK(user.read(pages));
    // So that it is written again, encrypted, when it next leaves.
    CHECK(user.store->holds(pages[0].slot, content.data()) == !encrypt);
  }
}

TEST_CASE("a state that has lost its seals is refused by name") {
  EncryptingUser user;
  const auto pages = user.start_with(kib(4));
  user.store.reset();
  std::filesystem::remove(user.options.state_dir / "seals");
  user.options.encryption = GENERATE(Encryption::never, Encryption::always);
  CHECK_THROWS_WITH(user.start(pages), Catch::Contains("seals"));
}

}  // namespace
}  // namespace far::testing
