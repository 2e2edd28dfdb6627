#pragma once

#include <cstddef>

namespace far::shim {

/// mremap, in steps that fard can follow on every kernel. Call it under the LayoutLock.
void* remap(void* address, std::size_t length, std::size_t new_length, int flags, void* target);

}  // namespace far::shim
