#pragma once

#include "policies/tuning/plan.h"

namespace far::tuning {

/// The plan as a commented config. Sizes are shares, so that they follow another budget.
std::string config_text(const Profile& profile, const Plan& plan);

/// `text` as comment lines, whatever it holds.
std::string comment(std::string_view text);

}  // namespace far::tuning
