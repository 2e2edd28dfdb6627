#include "client/store/slots/line_mac.h"

#include <algorithm>

namespace far::store {

LineMac::LineMac(const KeySecret& secret) {
  derive_key(secret, KeyPurpose::line_hash, KeyId::secret,
             std::as_writable_bytes(std::span(hash_key_.words)));
  std::array<std::byte, 16> key{};
  derive_key(secret, KeyPurpose::line_tag, KeyId::secret, key);
  cipher_.set_key(key);
}

void LineMac::sign(const std::byte* lines, Bytes line, std::span<Block> names) const {
  std::array<LineHash, 128> hashes;
  while (!names.empty()) {
    const std::span blocks = names.first(std::min(names.size(), hashes.size()));
    hash_(hash_key_, lines, line, std::span(hashes).first(blocks.size()));
    cipher_.encrypt(blocks);
    for (const std::size_t word : {0U, 2U}) {
      for (std::size_t index = 0; index < blocks.size(); ++index) {
        blocks[index][0] ^= hashes[index][word];
        blocks[index][1] ^= hashes[index][word + 1];
      }
      cipher_.encrypt(blocks);
    }
    names = names.subspan(blocks.size());
    lines += blocks.size() * line.count;
  }
}

}  // namespace far::store
