#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "proto/shim_profile.h"

/// Under `far profile`, gives each calling context pages of its own, so that what happens to a page
/// can be put down to one object.
namespace far::shim::profiling {

namespace detail {
inline constinit std::atomic<ContextTable*> table = nullptr;
}

/// Maps the job's table, if FAR_CONTEXT_TABLE names one. Without it, the process's heap is profiled
/// as one object.
void start();
inline bool is_on() { return detail::table.load(std::memory_order_acquire) != nullptr; }

/// Counts an allocation, and returns its object's section number, or the default section's.
std::uint32_t section_for(std::size_t size);

}  // namespace far::shim::profiling
