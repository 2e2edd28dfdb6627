#include "base/error.h"

#include <system_error>

#include "base/limit_note.h"

namespace far {

std::string describe(Status status) {
  return std::generic_category().message(status.code).append(LimitNote(status.code).view());
}

void require(Status status, std::string_view action) {
  if (!status.ok()) throw Error("cannot {}: {}", action, describe(status));
}

}  // namespace far
