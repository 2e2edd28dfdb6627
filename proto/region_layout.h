#pragma once

#include <array>
#include <cstdint>

#include "base/units.h"

/// How a shared region lies on the nodes. This is version 1 of a stored format.
///
/// A region is cut into parts. A part holds the ciphertext of its pages, and then a tag for each.
namespace far::shared {

inline constexpr std::uint32_t kFormat = 1;
inline constexpr Pages kPartPages{4096};
/// Keeps a manifest within one gRPC message.
inline constexpr Bytes kLargestRegion = gib(512);
inline constexpr std::size_t kLongestName = 255;

using RegionId = std::array<std::uint8_t, 16>;
using Tag = std::array<std::uint8_t, 16>;
/// One region's own, from which its keys come.
using Secret = std::array<std::uint64_t, 4>;

constexpr std::uint32_t count_parts(Bytes region) {
  return static_cast<std::uint32_t>((to_pages(region).count + kPartPages.count - 1) /
                                    kPartPages.count);
}

struct PartLayout {
  constexpr PartLayout(Bytes region, std::uint32_t part)
      : first(kPartPages * part), pages(std::min(kPartPages, to_pages(region).beyond(first))) {}

  constexpr Bytes tags_start() const { return to_bytes(pages); }
  constexpr Bytes tags_size() const { return Bytes{pages.count * sizeof(Tag)}; }
  constexpr Bytes size() const { return tags_start() + tags_size(); }
  constexpr Bytes room() const { return to_bytes(to_pages(size())); }

  Pages first;
  Pages pages;
};

/// Whom a host asks for. Nodes take its word.
struct Asker {
  std::uint32_t user = 0;
  bool is_operator = false;
  bool in_pod = false;
};

}  // namespace far::shared
