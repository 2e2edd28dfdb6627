#pragma once

#include <cstddef>

/// MPI libraries patch munmap, to learn when memory that they have registered with a network card
/// stops being the program's. The shim goes straight to the kernel, so it tells them itself, by a
/// munmap that starts one byte late: a hook notes the range, and the kernel refuses the call.
/// Hooks take locks of their own, so hold no LayoutLock.
namespace far::shim::memory_hooks {

/// For a call of the program's, which has passed any hook on the shim's own function.
void tell_libc(void* start, std::size_t length);
/// For the shim's allocator.
void tell_all(void* start, std::size_t length);

}  // namespace far::shim::memory_hooks
