#pragma once

#include <cstdint>

#include "base/units.h"

namespace far::shim::loops {

/// Tells a site that walks through memory from one that jumps about. The compiler cannot: the rows
/// of a sparse matrix and those of a search look alike. Zeros are a new one.
class Trail {
 public:
  /// For each access that has left the site's window, which is at most a page.
  void note(std::uint64_t address) {
    if (address - last_first_ + kLongestGap < last_size_ + 2 * kLongestGap) {
      const std::uint64_t length = address > start_ ? address - start_ : start_ - address;
      is_long_ = is_long_ || length >= kShortestScan;
      is_scan_ = is_scan_ || is_long_;
    } else if (last_size_ != 0) {
      is_scan_ = is_long_;
      is_long_ = false;
      start_ = address;
    } else if (!is_long_) {
      start_ = address;
    }
  }
  void note_window(std::uint64_t first, std::uint64_t size) {
    last_first_ = first, last_size_ = size;
  }
  /// The next jump is the scout's, as it starts again, and says nothing of the loop.
  void interrupt() { last_first_ = last_size_ = 0; }
  bool is_scan() const { return is_scan_; }

 private:
  static constexpr std::uint64_t kLongestGap = 256;
  /// Beyond the longest short line.
  static constexpr std::uint64_t kShortestScan = kPageSize / 2 + kLongestGap;

  std::uint64_t start_;
  std::uint64_t last_first_;
  std::uint64_t last_size_;
  bool is_long_;
  bool is_scan_;
};

}  // namespace far::shim::loops
