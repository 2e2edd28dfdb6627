#pragma once

#include <optional>
#include <string>

#include "base/clock.h"
#include "base/tls_identity.h"
#include "cli/control_options.h"

namespace far::cli {

/// The shortest of a few calls to a node's control plane, none of which changes anything there.
/// Throws Error.
Duration measure_round_trip(const std::string& address, const std::optional<TlsIdentity>& identity);

/// Why the nodes of `options` could take no page from a private fard; empty if they could. It opens
/// a session with each, and closes it.
std::string why_no_room(const ControlOptions& options, const std::optional<TlsIdentity>& identity);

}  // namespace far::cli
