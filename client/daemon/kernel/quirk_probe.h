#pragma once

#include "base/fd.h"
#include "client/pager/layout/address_space.h"

namespace far {

/// Tries them out on this process's own memory. One that cannot be tried is assumed.
KernelQuirks probe_kernel_quirks(const Fd& userfault_device);

}  // namespace far
