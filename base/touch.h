#pragma once

namespace far {

/// Brings a word into the CPU's cache. A short loop of these keeps many misses under way, whereas a
/// CPU drops most of a burst of prefetches.
inline void touch(const volatile auto& word) { [[maybe_unused]] const auto value = word; }

}  // namespace far
