#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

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

/// For far_section(). No rule can steer far_alloc(), so each name is an object, and a plan gives it
/// a section of that name.
std::uint32_t section_named(std::string_view name);
/// Whether that has returned this number. It may be asked in any process.
bool is_named_section(std::uint32_t section);

}  // namespace far::shim::profiling
