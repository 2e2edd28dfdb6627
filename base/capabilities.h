#pragma once

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>

#include "base/result.h"

namespace far {

/// Takes those whose bits are set from the calling thread, and from threads that it starts later.
inline Status drop_capabilities(std::uint64_t bits) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> halves{};
  if (::syscall(SYS_capget, &header, halves.data()) != 0) return Status::from_errno();
  for (__user_cap_data_struct& half : halves) {
    const auto kept = ~static_cast<std::uint32_t>(bits);
    half = {half.effective & kept, half.permitted & kept, half.inheritable & kept};
    bits >>= 32U;
  }
  return Status::of_call(::syscall(SYS_capset, &header, halves.data()));
}

}  // namespace far
