#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "policies/replace/line.h"

namespace far {

/// Writes and reads ghosts. Their time is the count of pages that the section has evicted.
class Ghosts {
 public:
  struct Return {
    /// How much was evicted while the line was away.
    Pages absence;
    unsigned heat = 0;
  };

  static constexpr unsigned kHottest = 14;

  // Stamps are coarse, so that they wrap only after a thousand times the capacity.
  explicit Ghosts(Pages capacity) : shift_(std::bit_width(capacity.count >> 14U)) {}

  Ghost on_eviction(Pages size, unsigned heat) {
    evicted_ += size;
    return Ghost{(heat + 1) << kStampBits | stamp()};
  }

  std::optional<Return> read(Ghost ghost) const {
    const auto bits = static_cast<std::uint32_t>(ghost);
    if (bits >> kStampBits == 0) return {};
    const std::uint64_t ticks = (stamp() - bits) & kStampMask;
    return Return{Pages{ticks << shift_}, (bits >> kStampBits) - 1};
  }

 private:
  static constexpr unsigned kStampBits = 24;
  static constexpr std::uint32_t kStampMask = (1U << kStampBits) - 1;

  std::uint32_t stamp() const { return (evicted_.count >> shift_) & kStampMask; }

  std::uint64_t shift_;
  Pages evicted_;
};

}  // namespace far
