#pragma once

#include <cstdint>

namespace far {

/// The pod or container that a process runs in. It means the same to every daemon until a reboot.
enum class Pod : std::uint64_t { host = 0 };

}  // namespace far
