#include "client/daemon/user_rules.h"

#include <unistd.h>

#include "base/error.h"

namespace far {

bool is_operator(std::uint32_t user) { return user == 0 || user == ::geteuid(); }

void UserRules::apply(std::uint32_t user, shim::Hello& hello) const {
  const std::uint32_t highest = is_operator(user) ? shim::kHighestPriority : highest_priority;
  if (hello.priority == shim::kUnsetPriority) {
    hello.priority = std::min(shim::kDefaultPriority, highest);
  }
  if (hello.priority > highest) {
    throw Error("priority {} is above {}, the highest for user {}; fard --user-priority sets that",
                hello.priority, highest, user);
  }
}

}  // namespace far
