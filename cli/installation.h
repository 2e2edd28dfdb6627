#pragma once

#include <filesystem>
#include <string>

#include "base/result.h"

namespace far::cli {

/// The other parts of far, found from where this program is. Each throws Error if it is missing.
std::filesystem::path daemon_path(const std::string& name);
std::filesystem::path shim_path();

/// Throws Error, with the administrator's step, unless this user can run fard on this kernel.
/// `host_failure` says why the host's fard is not used instead.
void require_private_daemon_possible(const std::string& host_failure);

/// Throws Error if connecting to `socket` failed for lack of permission, since a fard may well be
/// there.
void require_access(Status connected, const std::string& socket);
/// The same for `far run`, whose user may also want a private fard.
void require_access_to_run(Status connected, const std::string& socket);

}  // namespace far::cli
