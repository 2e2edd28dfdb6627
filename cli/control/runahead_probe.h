#pragma once

#include <string>

namespace far::cli {

/// Why a fard that this user started could not run ahead of a waiting thread; empty if it could.
std::string probe_runahead();

}  // namespace far::cli
