#pragma once

#include <cstdio>

#include "policies/tuning/profile.h"

namespace far::cli {

/// The objects and the functions that lose most time, as tables for a terminal.
void list_profile(const tuning::Profile& profile, std::FILE* stream);

}  // namespace far::cli
