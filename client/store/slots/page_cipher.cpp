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
constexpr int kTagSize = sizeof(Seal::tag);

enum Direction : int { kOpening = 0, kSealing = 1 };

/// One key's schedule.
class Key {
 public:
  std::uint64_t id() const { return id_; }
  const BlockCipher& counter_mode() const { return counter_mode_; }

  void derive(const Keyring& keyring, std::uint64_t id, Direction direction) {
    // OCB takes the first half, and CTR the second.
    std::array<unsigned char, 32> key{};
    const bool ready =
        context_ &&
        HMAC(EVP_sha256(), keyring.secret.data(), sizeof keyring.secret,
             reinterpret_cast<const unsigned char*>(&id), sizeof id, key.data(), nullptr) &&
        EVP_CipherInit_ex2(context_.get(), EVP_aes_128_ocb(), key.data(), nullptr, direction,
                           nullptr) == 1;
    if (ready) counter_mode_.set_key(std::as_bytes(std::span(key)).last<16>());
    OPENSSL_cleanse(key.data(), key.size());
    openssl::require(ready, "encrypt with AES-128-OCB");
    id_ = id;
  }

  /// Reads the seal's tag when opening, and writes it when sealing.
  bool apply(Seal& seal, const std::byte* from, std::byte* to, Direction direction) const {
    std::array<unsigned char, 12> nonce{};
    std::memcpy(nonce.data(), &seal.nonce, sizeof seal.nonce);
    EVP_CIPHER_CTX* context = context_.get();
    const auto pass_tag = [&](int request) {
      return EVP_CIPHER_CTX_ctrl(context, request, kTagSize, seal.tag.data()) == 1;
    };
    auto* output = reinterpret_cast<unsigned char*>(to);
    int length = 0;
    return EVP_CipherInit_ex2(context, nullptr, nullptr, nonce.data(), direction, nullptr) == 1 &&
           (direction == kSealing || pass_tag(EVP_CTRL_AEAD_SET_TAG)) &&
           EVP_CipherUpdate(context, output, &length, reinterpret_cast<const unsigned char*>(from),
                            kPageSize) == 1 &&
           EVP_CipherFinal_ex(context, output + length, &length) == 1 &&
           (direction == kOpening || pass_tag(EVP_CTRL_AEAD_GET_TAG));
  }

 private:
  openssl::Owner<EVP_CIPHER_CTX, EVP_CIPHER_CTX_free> context_{EVP_CIPHER_CTX_new()};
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
    sealing.derive(keyring, std::max<std::uint64_t>(random(), 1), kSealing);
  }

  Key& for_opening(const Keyring& keyring, std::uint64_t id) {
    const auto known = std::ranges::find(opening, id, &Key::id);
    if (known != opening.end()) return *known;
    Key& oldest = opening[replaced++ % opening.size()];
    oldest.derive(keyring, id, kOpening);
    return oldest;
  }

  Key sealing;
  Key resealing;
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
  const std::uint64_t nonce = ++keyring_.last_nonce % Seal::kByLine;
  order_stores();
  if (nonce % kPagesForEachKey == 0) keys_->renew(keyring_, random_);
  return {.key_id = keys_->sealing.id(), .nonce = nonce | flags};
}

Seal PageCipher::seal(const std::byte* plain, std::byte* sealed, bool late) {
  Seal seal = new_seal(late ? Seal::kLate : 0);
  openssl::require(keys_->sealing.apply(seal, plain, sealed, kSealing), "encrypt a page");
  return seal;
}

void PageCipher::seal_again(Seal seal, std::byte* page) {
  if (keys_->resealing.id() != seal.key_id)
    keys_->resealing.derive(keyring_, seal.key_id, kSealing);
  openssl::require(keys_->resealing.apply(seal, page, page, kSealing), "encrypt a page");
}

bool PageCipher::open(const Seal& seal, const std::byte* sealed, std::byte* plain) {
  Seal expected = seal;
  return keys_->for_opening(keyring_, seal.key_id).apply(expected, sealed, plain, kOpening);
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
    keys_->for_opening(keyring_, key_id).counter_mode().encrypt(std::span(stream).first(blocks));
    const Block* next = stream.data();
    for (const Part& part : parts.first(count)) next = mix_in(next, part);
    parts = parts.subspan(count);
  }
}

}  // namespace far::store
