#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "proto/shim_messages.h"

/// Which section an allocation belongs to.
namespace far::shim::rules {

namespace detail {
inline constinit std::atomic<bool> any = false;
}

/// Only the first call that brings rules has any effect.
void set(const Welcome& welcome);
inline bool exist() { return detail::any.load(std::memory_order_acquire); }
std::uint32_t section_for(std::size_t size);

}  // namespace far::shim::rules
