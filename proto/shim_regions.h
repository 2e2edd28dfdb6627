#pragma once

#include "proto/region_layout.h"
#include "proto/shim_messages.h"

/// What libfar.so and `far share` say to fard about shared regions. Each connection carries one
/// RegionRequest, and its end gives up whatever is unfinished.
namespace far::shim {

struct RegionRequest {
  enum class Action : std::uint32_t {
    /// A RegionReply, then the client's content and RegionSeal, and another RegionReply.
    put = 1,
    /// A RegionReply with the size, then content, and another RegionReply.
    get,
    /// RegionFacts for each, and a RegionReply.
    list,
    remove,
    /// A RegionReply with the size and a ticket for Request::Kind::map_region.
    open,
  };

  Header header{.kind = Kind::region_request};
  Action action{};
  std::uint32_t unused = 0;
  /// To open: the process that will map it.
  Token token{};
  /// To put: its size, and who else may read it, with commas between. Each of the users is a
  /// number, "all" or "pods".
  Bytes size;
  Text<4096> hosts;
  Text<4096> users;
  Text<shared::kLongestName> name;
};

/// A failure ends the connection.
struct RegionReply {
  Header header{.kind = Kind::region_reply};
  /// An errno value, which `reason` explains.
  std::int32_t error = 0;
  Text<1024> reason;
  Bytes size;
  std::uint64_t ticket = 0;
};

/// One Request maps so many pages, so that the other jobs of the worker need not wait long.
inline constexpr Pages kPagesInMapping = shared::kPartPages * 4;

struct RegionSeal {
  Header header{.kind = Kind::region_seal};
};

struct RegionFacts {
  enum class State : std::uint32_t { filling, sealed, degraded, lost, removed, other_key };

  Header header{.kind = Kind::region_facts};
  Bytes size;
  /// What all its copies take.
  Bytes stored;
  State state{};
  /// The fewest that any part has.
  std::uint32_t copies = 0;
  std::uint32_t owner_user = 0;
  Text<kLongestName> owner_host;
  Text<4096> hosts;
  Text<4096> users;
  Text<shared::kLongestName> name;
};

}  // namespace far::shim
