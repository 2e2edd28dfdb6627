#include "client/store/slots/page_codec.h"

#include <cstring>

namespace far::store {

PageCodec::PageCodec(State& state, Random random) : state_(state), random_(std::move(random)) {
  if (state.has_seals()) open_cipher();
}

void PageCodec::open_cipher() {
  state_.open_seals(random_);
  cipher_ = std::make_unique<PageCipher>(state_.keyring(), random_);
  scratch_.resize(kPageSize);
}

void PageCodec::start_sealing() {
  if (!cipher_) open_cipher();
  sealing_ = true;
}

void PageCodec::encode(Slot slot, const std::byte* page, std::byte* stored) {
  // The page's program can still write to it, and a check that failed would be blamed on a node.
  std::byte* copy = sealing_ ? scratch_.data() : stored;
  std::memcpy(copy, page, kPageSize);
  state_.digest(slot) = digest_of(copy);
  if (cipher_) state_.seal(slot) = sealing_ ? cipher_->seal(copy, stored) : Seal{};
}

void PageCodec::conceal(Slot slot, std::byte* stored) {
  if (!was_stored_plain(slot)) return;
  if (digest_of(stored) != state_.digest(slot)) {
    if (!is_intact(slot, stored)) std::memset(stored, 0, kPageSize);
    return;
  }
  Seal& kept = state_.seal(slot);
  if (is_sealed(slot)) return cipher_->seal_again(kept, stored);
  const Seal fresh = cipher_->seal(stored, stored, true);
  kept.nonce = fresh.nonce;
  kept.tag = fresh.tag;
  order_stores();
  kept.key_id = fresh.key_id;
  order_stores();
}

}  // namespace far::store
