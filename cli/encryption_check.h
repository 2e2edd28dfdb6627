#pragma once

#include <string>

#include "base/safeguards.h"

namespace far::cli {

/// Holds the fard at `socket`, whose figures these are, to what the user asked for or gets by
/// default. Throws Error where --encrypt is not met, and warns of any other difference.
void check_encryption(Encryption wanted, const std::string& stats_json, const std::string& socket);

}  // namespace far::cli
