#pragma once

#include "client/store/movers.h"
#include "client/store/slots/state.h"

namespace far::store {

/// Travels with a request as its tag.
struct RequestTag {
  enum class Sender : std::uint8_t { reader, writer, rebuilder, line_reader };

  Sender sender = Sender::reader;
  transport::Operation operation = transport::Operation::demand_read;
  NodeIndex node = 0;
  /// Which would best carry it.
  Mover mover = Mover::none;
  /// Means something to the sender only.
  std::uint32_t detail : 24 = 0;
};
static_assert(to_pages(StoreOptions::kLargestPart).count * kMostCopies <= 1U << 24U);

}  // namespace far::store
