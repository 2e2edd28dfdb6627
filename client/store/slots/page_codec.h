#pragma once

#include <memory>
#include <vector>

#include "client/store/slots/state.h"

namespace far::store {

/// Turns a page into what the write buffer and the nodes hold for its slot, and back. That is the
/// page itself, or its ciphertext. A page that is sealed as it is stored is the same bytes in
/// every copy. One that was stored plain is sealed late, when a copy goes where it must not be
/// read.
class PageCodec {
 public:
  PageCodec(State& state, Random random);

  /// From now on, pages are sealed as they are stored. Throws Error if the state cannot grow.
  void start_sealing();
  bool is_sealing() const { return sealing_; }

  Digest digest_of(const std::byte* page) const { return digest_function_(state_.key(), page); }
  bool is_sealed(Slot slot) const { return cipher_ && state_.seal(slot).key_id != 0; }
  bool was_stored_plain(Slot slot) const { return !is_sealed(slot) || state_.seal(slot).is_late(); }

  /// Also records the slot's digest and seal.
  void encode(Slot slot, const std::byte* page, std::byte* stored);
  /// In place. Leaves the slot's ciphertext, whichever form `stored` has; zeros if it is damaged.
  void conceal(Slot slot, std::byte* stored);
  /// In place. Returns whether these are the slot's bytes; if not, they may be garbled.
  [[nodiscard]] bool decode(Slot slot, std::byte* stored) { return check(slot, stored, stored); }
  [[nodiscard]] bool is_intact(Slot slot, const std::byte* stored) {
    return check(slot, stored, scratch_.data());
  }

 private:
  void open_cipher();
  bool check(Slot slot, const std::byte* stored, std::byte* plain) {
    if (was_stored_plain(slot) && digest_of(stored) == state_.digest(slot)) return true;
    return is_sealed(slot) && cipher_->open(state_.seal(slot), stored, plain);
  }

  State& state_;
  Random random_;
  DigestFunction digest_function_ = digest_functions().front();
  bool sealing_ = false;
  /// Only where the state has seals.
  std::unique_ptr<PageCipher> cipher_;
  std::vector<std::byte> scratch_;
};

}  // namespace far::store
