#include "client/store/page_codec.h"

#include <cstring>

namespace far::store {

PageCodec::PageCodec(State& state, bool encrypt, const Random& random)
    : state_(state), encrypt_(encrypt) {
  if (!state.has_seals()) return;
  cipher_ = std::make_unique<PageCipher>(state.keyring(), random);
  scratch_.resize(kPageSize);
}

void PageCodec::encode(Slot slot, const std::byte* page, std::byte* stored) {
  // The page's program can still write to it, and a check that failed would be blamed on a node.
  std::byte* copy = encrypt_ ? scratch_.data() : stored;
  std::memcpy(copy, page, kPageSize);
  state_.digest(slot) = digest_of(copy);
  if (cipher_) state_.seal(slot) = encrypt_ ? cipher_->seal(copy, stored) : Seal{};
}

}  // namespace far::store
