#pragma once

#include "client/store/slots/block_cipher.h"
#include "client/store/slots/digest_keys.h"
#include "client/store/slots/line_hash.h"

namespace far::store {

/// Makes the tags of short lines: the CBC-MAC of three blocks, which are the line's name and its
/// hash. It needs no nonce, so a line has the same tag under every daemon of one state directory.
class LineMac {
 public:
  /// Throws Error.
  explicit LineMac(const KeySecret& secret);

  /// Says which line of which content a tag is for. `page` is a digest of that content.
  static Block name(const Digest& page, std::uint64_t offset, Bytes line) {
    return {page.hash[0] | std::uint64_t{page.hash[1]} << 32U,
            page.hash[2] | offset << 32U | line.count << 48U};
  }
  /// Turns the `names` of adjacent `lines` into their tags.
  void sign(const std::byte* lines, Bytes line, std::span<Block> names) const;

 private:
  LineHashKey hash_key_{};
  LineHashFunction hash_ = line_hash_functions().front();
  BlockCipher cipher_;
};

}  // namespace far::store
