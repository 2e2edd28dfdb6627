#pragma once

#include <string>

namespace far {

/// Why this fard cannot run ahead of a waiting thread, in one line of UTF-8; empty if it can. Any
/// thread may ask.
std::string runahead_problem();

}  // namespace far
