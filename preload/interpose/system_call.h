#pragma once

#include <array>
#include <cstddef>

#include "preload/kernel.h"
#include "preload/libc.h"
#include "preload/thread_role.h"

namespace far::shim {

inline void* pointer(long word) { return reinterpret_cast<void*>(word); }
inline int integer(long word) { return static_cast<int>(word); }
inline std::size_t size(long word) { return static_cast<std::size_t>(word); }

inline auto* next_syscall() {
  auto* next = libc::syscall.known();
  return next != nullptr ? next : kernel::call;
}

/// One that the program made through libc.
struct SystemCall {
  long number;
  std::array<long, 6> words;
  /// Null if it came through `syscall`.
  libc::AnyFunction* function = nullptr;

  long pass_on() const {
    const auto& [a, b, c, d, e, f] = words;
    // The shim's own calls must not wait for the loader's lock.
    auto* next = function != nullptr && role == Role::program ? function->find() : nullptr;
    return next != nullptr ? next(a, b, c, d, e) : next_syscall()(number, a, b, c, d, e, f);
  }
};

/// Whether it sandboxes the process, drops a privilege, or claims memory for a userfaultfd.
bool is_about_sandbox(const SystemCall& call);
/// Makes such a call, with the shim out of its way.
long enter_sandbox(const SystemCall& call);

}  // namespace far::shim
