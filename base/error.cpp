#include "base/error.h"

#include <system_error>

namespace far {

std::string describe(Status status) { return std::generic_category().message(status.code); }

void require(Status status, std::string_view action) {
  if (!status.ok()) throw Error("cannot {}: {}", action, describe(status));
}

}  // namespace far
