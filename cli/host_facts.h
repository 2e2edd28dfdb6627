#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/units.h"

/// What this machine lets this process do.
namespace far::host {

std::string kernel_release();
/// Makes a ring and enters it, since a filter may allow one call and forbid the other.
Status probe_io_uring();
/// Nothing if there is no limit, or this process may exceed it.
std::optional<Bytes> locked_memory_limit();
struct RdmaDevice {
  std::string name;
  bool has_active_port = false;
};
std::vector<RdmaDevice> rdma_devices();
}  // namespace far::host
