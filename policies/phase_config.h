#pragma once

#include "policies/config_document.h"
#include "policies/config_types.h"

namespace far::config {

/// Reads the [[phase]] tables of a config whose budget and sections are in `job`. Throws Error.
std::vector<PhaseConfig> read_phases(std::string_view file, const Setting& root,
                                     const JobConfig& job);

}  // namespace far::config
