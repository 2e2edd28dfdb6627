#pragma once

#include <vector>

#include "client/store/io/writer.h"
#include "client/store/slots/line_codec.h"

namespace far::store {

/// Buffers pages that have short lines, and packs their tags into pages of their own, which the
/// rest of the store treats like any other.
class Tagger {
 public:
  Tagger(SlabTable& slabs, LineCodec& codec, WriteBuffer& buffer, Writer& writer)
      : slabs_(slabs), codec_(codec), buffer_(buffer), writer_(writer) {}

  /// All the slots are new, and in one slab. Takes over the references to `tag_slots`.
  void put(std::span<const std::byte* const> pages, std::span<const Slot> slots,
           std::span<const Slot> tag_slots, KeyId key, Bytes line);

 private:
  SlabTable& slabs_;
  LineCodec& codec_;
  WriteBuffer& buffer_;
  Writer& writer_;
  std::vector<Block> tags_;
};

}  // namespace far::store
