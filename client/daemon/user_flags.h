#pragma once

#include "base/flags.h"
#include "client/daemon/options.h"

namespace far {

/// The flags for a host that jobs and users share, and their defaults.
void declare_user_flags(Flags& flags, DaemonOptions& options);

}  // namespace far
