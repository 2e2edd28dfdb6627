#include "client/store/slots/line_codec.h"

#include <bit>
#include <cstring>

#include "base/touch.h"

namespace far::store {

static_assert(sizeof(Block) == kTagSize);

LineCodec::LineCodec(const State& state, PageCodec& pages)
    : state_(state), pages_(pages), mac_(state.key_secret()) {}

/// What a page's own check goes by, so that a line is as hard to replace as its page.
Digest LineCodec::content_of(Slot slot) const {
  return pages_.is_sealed(slot) ? std::bit_cast<Digest>(state_.seal(slot).tag)
                                : state_.digest(slot);
}

void LineCodec::sign(Slot slot, const std::byte* page, Bytes line, std::span<Block> tags) const {
  const Digest content = content_of(slot);
  for (std::size_t index = 0; index < tags.size(); ++index) {
    tags[index] = LineMac::name(content, index * line.count, line);
  }
  mac_.sign(page, line, tags);
}

void LineCodec::preload(std::span<const LineRead> lines) const {
  for (const LineRead& read : lines) touch(state_.link(read.slot).check);
  if (!pages_.is_sealing()) {
    for (const LineRead& read : lines) touch(state_.digest(read.slot).key);
  }
  if (!state_.has_seals()) return;
  for (const LineRead& read : lines) {
    touch(state_.seal(read.slot).key_id);
    touch(state_.seal(state_.link(read.slot).tag_slot).key_id);
  }
}

void LineCodec::add_part(Slot slot, std::uint32_t offset, std::span<std::byte> bytes) {
  const Seal& seal = state_.seal(slot);
  if (seal.key_id == 0 || !seal.is_by_line()) return;
  parts_.push_back({&seal, bytes.data(), offset, static_cast<std::uint32_t>(bytes.size())});
}

void LineCodec::open_parts() {
  pages_.cipher().apply_keystream(parts_);
  parts_.clear();
}

void LineCodec::open(std::span<const Line> lines, Bytes line, std::byte* bytes) {
  if (!state_.has_seals()) return;
  for (std::size_t index = 0; index < lines.size(); ++index) {
    add_part(lines[index].slot, lines[index].offset, {bytes + index * line.count, line.count});
  }
  open_parts();
}

void LineCodec::decode(std::span<Line> lines, Bytes line, std::byte* bytes, std::byte* tags) {
  open(lines, line, bytes);
  if (state_.has_seals()) {
    for (std::size_t index = 0; index < lines.size(); ++index) {
      const TagLink link = state_.link(lines[index].slot);
      add_part(link.tag_slot, link.tag_offset(lines[index].offset),
               {tags + index * kTagSize, kTagSize});
    }
    open_parts();
  }
  std::array<Block, PageStore::kMostLines> expected;
  for (std::size_t index = 0; index < lines.size(); ++index) {
    expected[index] = LineMac::name(content_of(lines[index].slot), lines[index].offset, line);
  }
  mac_.sign(bytes, line, std::span(expected).first(lines.size()));
  for (std::size_t index = 0; index < lines.size(); ++index) {
    Block found;
    std::memcpy(found.data(), tags + index * kTagSize, kTagSize);
    // In the same time, wherever they differ.
    lines[index].is_good = ((found[0] ^ expected[index][0]) | (found[1] ^ expected[index][1])) == 0;
  }
}

}  // namespace far::store
