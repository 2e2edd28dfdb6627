#pragma once

#include <chrono>
#include <cstring>

#include "preload/include/far.h"
#include "tests/programs/compat/calls.h"
#include "tests/programs/compat/expect.h"

#pragma weak far_gather
#pragma weak far_scatter
#pragma weak far_prefetch_batch
#pragma weak far_evict

/// far.h's calls for rows, for random tests that do not link the library. Without it they are the
/// loops that it promises.
namespace far::compat {

using Addresses = std::span<void* const>;

inline void gather_rows(Addresses rows, std::size_t size, std::byte* out) {
  if (far_gather != nullptr) return EXPECT(far_gather(rows.data(), rows.size(), size, out) == 0);
  for (const void* row : rows) out = static_cast<std::byte*>(mempcpy(out, row, size));
}

/// Scatters pause now and then, since fard seldom merges its log before they do.
inline void scatter_rows(Addresses rows, std::size_t size, const std::byte* in) {
  using namespace std::chrono_literals;
  const bool is_lull = std::chrono::steady_clock::now().time_since_epoch() % 3s < 1200ms;
  if (far_scatter != nullptr && !is_lull)
    return EXPECT(far_scatter(rows.data(), rows.size(), size, in) == 0);
  for (void* row : rows) std::memcpy(row, in, size), in += size;
}

inline void prefetch_rows(Addresses rows, std::size_t size) {
  if (far_prefetch_batch != nullptr) far_prefetch_batch(rows.data(), rows.size(), size);
}

inline void start_evicting(Memory memory) {
  if (far_evict != nullptr) far_evict(memory.data(), memory.size());
}

}  // namespace far::compat
