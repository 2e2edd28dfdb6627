#include "client/store/slots/page_cipher.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <cstring>

#include "base/openssl.h"
#include "client/store/slots/block_cipher.h"
#include "client/store/state_file.h"

namespace far::store {
namespace {

/// 2^40 blocks, where RFC 7253 allows a key 2^48.
constexpr std::uint64_t kPagesForEachKey = std::uint64_t{1} << 32U;

/// OCB takes the first half, and CTR the second.
using KeyBytes = std::array<unsigned char, 32>;

KeyBytes derive_bytes(const shared::Secret& secret, std::uint64_t id) {
  KeyBytes key{};
  openssl::require(
      HMAC(EVP_sha256(), secret.data(), sizeof secret, reinterpret_cast<const unsigned char*>(&id),
           sizeof id, key.data(), nullptr) != nullptr,
      "derive a key with HMAC-SHA-256");
  return key;
}

/// One key's schedule.
class Key {
 public:
  std::uint64_t id() const { return id_; }
  const Ocb& ocb() const { return ocb_; }
  const BlockCipher& counter_mode() const { return counter_mode_; }

  void derive(const shared::Secret& secret, std::uint64_t id) {
    KeyBytes key = derive_bytes(secret, id);
    ocb_.set_key(std::span(key).first<16>());
    counter_mode_.set_key(std::as_bytes(std::span(key)).last<16>());
    OPENSSL_cleanse(key.data(), key.size());
    id_ = id;
  }

 private:
  Ocb ocb_;
  BlockCipher counter_mode_;
  std::uint64_t id_ = 0;
};

/// Returns where the rest of `stream` starts.
const Block* mix_in(const Block* stream, const PageCipher::Part& part) {
  const std::byte* const end = part.bytes + part.size;
#pragma GCC unroll 4
  for (std::byte* bytes = part.bytes; bytes != end; bytes += sizeof(Block)) {
    Block block;
    std::memcpy(block.data(), bytes, sizeof block);
    block = {block[0] ^ (*stream)[0], block[1] ^ (*stream)[1]};
    std::memcpy(bytes, block.data(), sizeof block);
    ++stream;
  }
  return stream;
}

}  // namespace

struct PageCipher::Keys {
  void renew(const Keyring& keyring, const Random& random) {
    sealing.derive(keyring.secret, std::max<std::uint64_t>(random(), 1));
    for_offload.derive(keyring.secret, std::max<std::uint64_t>(random(), 1));
  }

  Key& for_opening(const shared::Secret& secret, std::uint64_t id) {
    const auto known = std::ranges::find(opening, id, &Key::id);
    if (known != opening.end()) return *known;
    Key& oldest = opening[replaced++ % opening.size()];
    oldest.derive(secret, id);
    return oldest;
  }

  Key sealing;
  Key for_offload;
  /// Pages outlive daemons, each of which had its own key.
  std::array<Key, 16> opening;
  std::size_t replaced = 0;
};

PageCipher::PageCipher(Keyring& keyring, Random random)
    : keyring_(keyring), random_(std::move(random)), keys_(std::make_unique<Keys>()) {
  keys_->renew(keyring_, random_);
}

PageCipher::~PageCipher() = default;

Seal PageCipher::new_seal(std::uint64_t flags) {
  const std::uint64_t nonce = ++keyring_.last_nonce % Seal::kForOffload;
  order_stores();
  if (nonce % kPagesForEachKey == 0) keys_->renew(keyring_, random_);
  return {.key_id = keys_->sealing.id(), .nonce = nonce | flags};
}

Seal PageCipher::seal(const std::byte* plain, std::byte* sealed, bool late) {
  Seal seal = new_seal(late ? Seal::kLate : 0);
  seal.tag = keys_->sealing.ocb().seal(seal.nonce, plain, sealed);
  return seal;
}

Seal PageCipher::seal_for_offload(const std::byte* plain, std::byte* sealed) {
  Seal seal = new_seal(Seal::kForOffload);
  seal.key_id = keys_->for_offload.id();
  seal.tag = keys_->for_offload.ocb().seal(seal.nonce, plain, sealed);
  return seal;
}

Ocb::Key PageCipher::key_for_node(const Seal& seal) const {
  if (!seal.is_for_offload()) throw Error("no node may have the key of that page");
  Ocb::Key key;
  std::copy_n(derive_bytes(keyring_.secret, seal.key_id).begin(), key.size(), key.begin());
  return key;
}

void PageCipher::seal_again(Seal seal, std::byte* page) {
  keys_->for_opening(keyring_.secret, seal.key_id).ocb().seal(seal.nonce, page, page);
}

bool PageCipher::open(const Seal& seal, const std::byte* sealed, std::byte* plain,
                      const shared::Secret* secret) {
  return keys_->for_opening(secret != nullptr ? *secret : keyring_.secret, seal.key_id)
      .ocb()
      .open(seal.nonce, seal.tag, sealed, plain);
}

Seal PageCipher::new_seal_by_line() { return new_seal(Seal::kByLine); }

void PageCipher::apply_keystream(std::span<const Part> parts) {
  std::array<Block, kPageSize / sizeof(Block)> stream;
  while (!parts.empty()) {
    // One call makes the stream for as many parts as fit and share a key.
    const std::uint64_t key_id = parts.front().seal->key_id;
    std::size_t count = 0;
    std::size_t blocks = 0;
    for (const Part& part : parts) {
      const std::size_t length = part.size / sizeof(Block);
      if (part.seal->key_id != key_id || blocks + length > stream.size()) break;
      const Block first{part.seal->nonce, part.offset / sizeof(Block)};
      for (std::size_t step = 0; step < length; ++step)
        stream[blocks++] = {first[0], first[1] + step};
      ++count;
    }
    keys_->for_opening(keyring_.secret, key_id)
        .counter_mode()
        .encrypt(std::span(stream).first(blocks));
    const Block* next = stream.data();
    for (const Part& part : parts.first(count)) next = mix_in(next, part);
    parts = parts.subspan(count);
  }
}

}  // namespace far::store
