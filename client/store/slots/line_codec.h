#pragma once

#include <vector>

#include "client/store/slots/line_mac.h"
#include "client/store/slots/page_codec.h"

namespace far::store {

/// Makes the tags of a page's short lines, and opens and checks lines that were read alone.
class LineCodec {
 public:
  struct Line {
    Slot slot;
    std::uint16_t offset;
    /// The result of decode().
    bool is_good;
  };

  /// Throws Error.
  LineCodec(const State& state, PageCodec& pages);

  /// `page` is what the slot has just been encoded from.
  void sign(Slot slot, const std::byte* page, Bytes line, std::span<Block> tags) const;

  /// Brings what the calls below need of these slots into the cache. The state must have links.
  void preload(std::span<const LineRead> lines) const;
  /// Whether every copy of the slot has one form, of which a part can be read.
  bool opens_in_parts(Slot slot) const {
    return !pages_.is_sealed(slot) || state_.seal(slot).is_by_line();
  }
  /// Decrypts adjacent lines in place, and checks nothing.
  void open(std::span<const Line> lines, Bytes line, std::byte* bytes);
  /// Does the same to their `tags`, and checks each line against its own.
  void decode(std::span<Line> lines, Bytes line, std::byte* bytes, std::byte* tags);

 private:
  Digest content_of(Slot slot) const;
  void add_part(Slot slot, std::uint32_t offset, std::span<std::byte> bytes);
  void open_parts();

  const State& state_;
  PageCodec& pages_;
  LineMac mac_;
  std::vector<PageCipher::Part> parts_;
};

}  // namespace far::store
