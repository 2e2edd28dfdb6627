#pragma once

#include <memory>
#include <vector>

#include "client/store/state.h"

namespace far::store {

/// Turns a page into what the write buffer and the nodes hold for its slot, and back. That is the
/// page itself, or its ciphertext. Every copy of a slot is the same bytes, so replicas, rebuilds
/// and drains encrypt nothing.
///
/// Each slot has its own form, so --encrypt can be turned on or off under running programs.
class PageCodec {
 public:
  PageCodec(State& state, bool encrypt, const Random& random);

  Digest digest_of(const std::byte* page) const { return digest_function_(state_.key(), page); }
  bool is_sealed(Slot slot) const { return cipher_ && state_.seal(slot).key_id != 0; }
  /// Written before --encrypt was turned on.
  bool is_exposed(Slot slot) const { return encrypt_ && !is_sealed(slot); }

  /// Also records the slot's digest and seal.
  void encode(Slot slot, const std::byte* page, std::byte* stored);
  /// In place. Returns whether these are the slot's bytes; if not, they may be garbled.
  [[nodiscard]] bool decode(Slot slot, std::byte* stored) { return check(slot, stored, stored); }
  [[nodiscard]] bool is_intact(Slot slot, const std::byte* stored) {
    return check(slot, stored, scratch_.data());
  }

 private:
  bool check(Slot slot, const std::byte* stored, std::byte* plain) {
    if (is_sealed(slot)) return cipher_->open(state_.seal(slot), stored, plain);
    return digest_of(stored) == state_.digest(slot);
  }

  State& state_;
  DigestFunction digest_function_ = digest_functions().front();
  bool encrypt_;
  /// Only where the state has seals.
  std::unique_ptr<PageCipher> cipher_;
  std::vector<std::byte> scratch_;
};

}  // namespace far::store
