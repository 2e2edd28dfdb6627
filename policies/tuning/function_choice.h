#pragma once

#include <set>
#include <string>

#include "policies/tuning/profile.h"

/// Which functions far-cc should transform.
namespace far::tuning {

/// Why a compiler can learn nothing from this profile. Empty if it can.
std::string_view why_no_choice(const Profile& profile);

/// The symbols of the tenth of the functions that miss most, which is at least one, and of any
/// other with a twentieth of the misses.
std::set<std::string> chosen_symbols(const Profile& profile);

}  // namespace far::tuning
