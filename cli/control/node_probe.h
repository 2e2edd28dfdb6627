#pragma once

#include <optional>
#include <string>

#include "base/clock.h"
#include "base/tls_identity.h"

namespace far::cli {

/// The shortest of a few calls to a node's control plane, none of which changes anything there.
/// Throws Error.
Duration measure_round_trip(const std::string& address, const std::optional<TlsIdentity>& identity);

}  // namespace far::cli
