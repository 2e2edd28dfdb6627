#pragma once

#include <cstdint>

#include "proto/shim_messages.h"

namespace far {

/// Root and the daemon's own user.
bool is_operator(std::uint32_t user);

/// What fard's flags let users ask for.
struct UserRules {
  /// Fills in what the Hello leaves to fard. Throws Error if it asks for more than `user` may have.
  void apply(std::uint32_t user, shim::Hello& hello) const;

  int highest_priority = shim::kDefaultPriority;
};

}  // namespace far
