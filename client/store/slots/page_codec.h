#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "client/store/slots/state.h"

namespace far::store {

/// What one slot's bytes are checked against. It is a copy, so a mover can use it.
struct Proof {
  bool is_sealed() const { return seal.key_id != 0; }
  bool was_stored_plain() const { return !is_sealed() || seal.is_late(); }
  bool is_sealed_by_line() const { return is_sealed() && seal.is_by_line(); }

  Digest digest;
  Seal seal;
  /// Of a shared region. It lasts while the slot is held.
  const shared::Secret* secret = nullptr;
};

/// Whether parts of a page will be read alone, or a node may read it.
enum class Reading : std::uint8_t { whole, by_line, at_node };

/// Turns a page into what the write buffer and the nodes hold for its slot, and back. That is the
/// page itself, or its ciphertext. A page that is sealed as it is stored is the same bytes in
/// every copy. One that was stored plain is sealed late, when a copy goes where it must not be
/// read.
class PageCodec {
 public:
  PageCodec(State& state, Random random, std::size_t movers);

  /// From now on, pages are sealed as they are stored. Throws Error if the state cannot grow.
  void start_sealing();
  bool is_sealing() const { return sealing_; }

  DigestKeys& keys() { return own().keys; }
  Proof proof_of(Slot slot) const {
    const SlabRecord& slab = state_.slab_of(slot);
    return {state_.digest(slot), seal_of(slot),
            slab.origin_check != 0 ? &slab.origin.secret : nullptr};
  }
  bool is_sealed(Slot slot) const { return Proof{.seal = seal_of(slot)}.is_sealed(); }
  bool was_stored_plain(Slot slot) const { return Proof{.seal = seal_of(slot)}.was_stored_plain(); }

  /// Also records the slot's digest and seal.
  void encode(Slot slot, const std::byte* page, std::byte* stored, KeyId key, Reading reading);
  /// In place. Leaves the slot's ciphertext, whichever form `stored` has; zeros if it is damaged.
  void conceal(Slot slot, std::byte* stored);
  /// In place. Returns whether these are the slot's bytes; if not, they may be garbled. This is the
  /// only call that a mover may make. Give the proof to learn() afterwards.
  [[nodiscard]] bool decode(Proof& proof, std::byte* stored, Mover caller = Mover::none) {
    Tools& tools = tools_[static_cast<std::size_t>(caller)];
    if (!tools.check(proof, stored, stored)) return false;
    if (proof.secret != nullptr && proof.digest.hash == kNotYetHashed)
      proof.digest = tools.keys.digest_of(stored, proof.digest.key);
    return true;
  }
  /// A borrowed page gets its digest when it is first seen, so that it can leave again unwritten.
  void learn(Slot slot, const Proof& proof) const {
    if (proof.secret != nullptr && proof.digest.hash != kNotYetHashed)
      state_.digest(slot) = proof.digest;
  }
  /// Call it before borrow(). Throws Error if the state cannot grow.
  void prepare_for_seals() {
    if (!tools_.back().cipher) open_ciphers();
  }
  void borrow(Slot slot, const Seal& seal, KeyId key) const {
    state_.seal(slot) = seal;
    state_.digest(slot) = {kNotYetHashed, key};
  }
  [[nodiscard]] bool is_intact(Slot slot, const std::byte* stored) {
    return own().check(proof_of(slot), stored, scratch_.data());
  }
  /// Only where the state has seals.
  PageCipher& cipher() { return *own().cipher; }

 private:
  /// Zeros would mean that the page is lost.
  static constexpr decltype(Digest::hash) kNotYetHashed{1};

  /// One thread's.
  struct Tools {
    bool matches(const Digest& digest, const std::byte* page) {
      return keys.digest_of(page, digest.key) == digest;
    }
    bool check(const Proof& proof, const std::byte* stored, std::byte* plain) {
      if (proof.was_stored_plain() && matches(proof.digest, stored)) return true;
      if (proof.is_sealed_by_line()) return open_by_line(proof.seal, stored, plain);
      return proof.is_sealed() && cipher->open(proof.seal, stored, plain, proof.secret);
    }
    Seal seal_by_line(const std::byte* plain, std::byte* sealed);
    bool open_by_line(const Seal& seal, const std::byte* sealed, std::byte* plain);

    DigestKeys keys;
    /// Only where the state has seals.
    std::unique_ptr<PageCipher> cipher;
  };

  Tools& own() { return tools_.front(); }
  Seal seal_of(Slot slot) const { return state_.has_seals() ? state_.seal(slot) : Seal{}; }
  void open_ciphers();

  State& state_;
  Random random_;
  bool sealing_ = false;
  std::deque<Tools> tools_;
  std::vector<std::byte> scratch_;
};

}  // namespace far::store
