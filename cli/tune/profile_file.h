#pragma once

#include <filesystem>

#include "policies/tuning/profile.h"

/// A profile as a JSON file with a version.
namespace far::cli {

std::string profile_text(const tuning::Profile& profile);
/// Checks all that the planner relies on. Throws Error.
tuning::Profile load_profile(const std::filesystem::path& path);

}  // namespace far::cli
