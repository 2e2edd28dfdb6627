#pragma once

#include <string>

#include "policies/tuning/profile.h"

/// Measures a miss of each size from inside a small job, so that the whole path counts: the fault,
/// the link, the copy and the eviction that makes room.
namespace far::cli::link_probe {

/// The argument that makes far-tune that job.
inline constexpr std::string_view kArgument = "--probe-link";

std::string config();
/// The job itself. It writes what parse() reads.
int run();
/// Throws Error.
tuning::LinkCosts parse(const std::string& output);

}  // namespace far::cli::link_probe
