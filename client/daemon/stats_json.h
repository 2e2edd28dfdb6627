#pragma once

#include <string>
#include <string_view>

#include "client/daemon/snapshot.h"

namespace far {

/// The object that `far run --stats` writes.
std::string stats_json(const JobSnapshot& job, std::string_view transport);

}  // namespace far
