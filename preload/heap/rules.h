#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "proto/shim_messages.h"

/// Which section an allocation belongs to.
namespace far::shim::rules {

namespace detail {
inline constinit std::atomic<bool> any = false;
}

/// Not zero if some section has `offload = true`. Compiled code reads it.
inline constinit std::atomic<std::uint64_t> offloads = 0;

/// Only the first call that brings rules, or sections, has any effect on those.
void set(const Welcome& welcome);
/// Makes every calling context a rule, where the job is being profiled.
void start_profiling();
inline bool exist() { return detail::any.load(std::memory_order_acquire); }
/// While profiling, it may be an object's number, beyond every real section's.
std::uint32_t section_for(std::size_t size);
/// Whether a block of `section` may grow or shrink to `size` where it is. A calling context is
/// judged only until it has matched.
bool may_stay(std::uint32_t section, std::size_t size);

std::uint32_t section_count();
/// Zero, which is the default section, if there is no such name.
std::uint32_t section_named(std::string_view name);

}  // namespace far::shim::rules
