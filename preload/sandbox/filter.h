#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include <cstdint>
#include <span>

namespace far::shim {

/// What a seccomp filter answers to one call. One that the kernel would refuse to load may kill.
std::uint32_t run_filter(std::span<const sock_filter> filter, const seccomp_data& call);

bool allows_blocking_signals(std::span<const sock_filter> filter);
/// Whether a process under this filter can attach, and its evictor work.
bool leaves_room_for_shim(std::span<const sock_filter> filter);

}  // namespace far::shim
