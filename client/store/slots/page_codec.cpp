#include "client/store/slots/page_codec.h"

#include <bit>
#include <cstring>

namespace far::store {

PageCodec::PageCodec(State& state, Random random, std::size_t movers)
    : state_(state), random_(std::move(random)) {
  while (tools_.size() <= movers) tools_.push_back({DigestKeys(state.key_secret())});
  if (state.has_seals()) open_ciphers();
}

void PageCodec::open_ciphers() {
  state_.open_seals(random_);
  for (Tools& tools : tools_)
    tools.cipher = std::make_unique<PageCipher>(state_.keyring(), random_);
  scratch_.resize(kPageSize);
}

void PageCodec::start_sealing() {
  prepare_for_seals();
  sealing_ = true;
}

void PageCodec::encode(Slot slot, const std::byte* page, std::byte* stored, KeyId key,
                       Reading reading) {
  // The page's program can still write to it, and a check that failed would be blamed on a node.
  std::byte* copy = sealing_ || reading == Reading::at_node ? scratch_.data() : stored;
  std::memcpy(copy, page, kPageSize);
  state_.digest(slot) = keys().digest_of(copy, key);
  // Even for this machine's RAM, since the tag is how a node checks the page.
  if (reading == Reading::at_node) {
    state_.seal(slot) = own().cipher->seal_for_offload(copy, stored);
  } else if (sealing_) {
    state_.seal(slot) = reading == Reading::by_line ? own().seal_by_line(copy, stored)
                                                    : own().cipher->seal(copy, stored);
  } else if (state_.has_seals()) {
    state_.seal(slot) = {};
  }
}

Seal PageCodec::Tools::seal_by_line(const std::byte* plain, std::byte* sealed) {
  Seal seal = cipher->new_seal_by_line();
  // The slot's own digest will not do: a process knows that key, and could tell a node.
  seal.tag = std::bit_cast<decltype(seal.tag)>(keys.digest_of(plain, KeyId::secret));
  std::memcpy(sealed, plain, kPageSize);
  cipher->apply_keystream(std::array{PageCipher::Part{&seal, sealed, 0, kPageSize}});
  return seal;
}

bool PageCodec::Tools::open_by_line(const Seal& seal, const std::byte* sealed, std::byte* plain) {
  if (plain != sealed) std::memcpy(plain, sealed, kPageSize);
  cipher->apply_keystream(std::array{PageCipher::Part{&seal, plain, 0, kPageSize}});
  return keys.digest_of(plain, KeyId::secret) == std::bit_cast<Digest>(seal.tag);
}

void PageCodec::conceal(Slot slot, std::byte* stored) {
  if (!was_stored_plain(slot)) return;
  if (!own().matches(state_.digest(slot), stored)) {
    if (!is_intact(slot, stored)) std::memset(stored, 0, kPageSize);
    return;
  }
  Seal& kept = state_.seal(slot);
  if (is_sealed(slot)) return own().cipher->seal_again(kept, stored);
  const Seal fresh = own().cipher->seal(stored, stored, true);
  kept.nonce = fresh.nonce;
  kept.tag = fresh.tag;
  order_stores();
  kept.key_id = fresh.key_id;
  order_stores();
}

}  // namespace far::store
