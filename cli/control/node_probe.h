#pragma once

#include <string>

#include "base/clock.h"

namespace far::cli {

/// The shortest of a few calls to a node's control plane, none of which changes anything there.
/// Throws Error.
Duration measure_round_trip(const std::string& address);

}  // namespace far::cli
