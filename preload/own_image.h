#pragma once

#include "preload/kernel.h"

// NOLINTNEXTLINE(bugprone-reserved-*,bugprone-dynamic-*,modernize-avoid-c-arrays): the linker's.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];

namespace far::shim {

/// This library's code and data. Every fork needs them, and must wait for no lock.
inline PageRange own_image() {
  const auto start = reinterpret_cast<std::uintptr_t>(__ehdr_start);
  return PageRange::covering(start, Bytes{reinterpret_cast<std::uintptr_t>(_end) - start});
}

}  // namespace far::shim
