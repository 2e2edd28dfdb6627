#include "client/pager/layout/quirks/remap_length.h"

namespace far {

// The call goes on to unmap the tail that it cut off, if any of that is registered, and then the
// head that it moved. MREMAP_DONTUNMAP does neither, but the program may unmap either part itself.
RemapLength find_remap_length(PageRange source, std::span<const UserfaultMessage> later,
                              const RegionMap& regions) {
  const auto is_unmap = [](const UserfaultMessage& message) {
    return message.kind == UserfaultMessage::Kind::unmap;
  };
  RemapLength guess{source.size()};
  for (auto message = later.begin(); message != later.end(); ++message) {
    if (!is_unmap(*message)) continue;
    const PageRange range = message->range();
    if (range.first > source.first && range.first < source.end && range.end == source.end) {
      guess.pages = range.first - source.first;
    }
    if (range.first != source.first) continue;
    const PageRange tail{range.end, source.end};
    const bool shrank =
        !tail.empty() && (!regions.first_within(tail) ||
                          std::any_of(later.begin(), message, [&](const UserfaultMessage& earlier) {
                            return is_unmap(earlier) && earlier.range() == tail;
                          }));
    // Any other unmap from here may be another thread's, of a mapping that took the address.
    if (shrank || range == source) return {range.size(), true};
  }
  return guess;
}

Pages longest_possible(const UserfaultMessage& remap) {
  const PageNumber source = remap.remap_source().first;
  const PageNumber target = remap.remap_target();
  return (target < source ? source : kUserSpace.end) - target;
}

}  // namespace far
