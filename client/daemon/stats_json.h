#pragma once

#include <string>
#include <string_view>

#include "client/pager/roster.h"

namespace far {

/// The object that `far run --stats` writes.
std::string stats_json(const Job& job, const Roster& roster, std::string_view transport);

}  // namespace far
