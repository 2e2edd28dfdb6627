#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "client/store/slots/state.h"
#include "policies/placement.h"
#include "transport/link.h"

namespace far::store {

/// A name to resolve, or one call of proto/node.proto.
struct Call {
  /// `key` leases a slab that is held already, for its RDMA key.
  enum class Kind : std::uint8_t { resolve, open, renew, lease, borrow, key, release, close };

  Kind kind = Kind::resolve;
  /// HOST:PORT; numeric, except to resolve.
  std::string address;
  /// Say whom the reply is for, and to which of its connections it belongs.
  NodeIndex node = 0;
  std::uint64_t attempt = 0;
  std::uint64_t session = 0;
  transport::Secret secret{};
  /// The one to lease, or those to release.
  std::vector<std::uint64_t> slab_ids;
  Bytes slab_size;
  bool rdma = false;
  /// To renew an RDMA session: the most requests that its link had lately.
  std::uint32_t requests_wanted = 0;
  /// To open: the least that a link may have from now on. For a key: that of the link which needs
  /// it.
  std::uint64_t epoch = 0;
  /// Whose key or loan is wanted.
  SlabIndex slab = 0;
  /// To borrow: which pages, and whether the node is to check them first.
  Origin origin;
  bool check = false;
};

/// What a node says about itself in every reply.
struct NodeReport {
  Bytes capacity;
  Bytes free;
  bool draining = false;
  /// It has more room than `free`, which is all that this host is allowed.
  bool host_limited = false;
  /// How many requests an RDMA link may have in flight; zero for any number.
  std::uint32_t requests_granted = 0;
  /// Zero while it has no device.
  std::uint16_t rdma_port = 0;
  std::uint64_t regions_version = 0;
  bool has_regions = false;
};

/// What a node says about itself when a session opens.
struct NodeFacts {
  std::uint64_t incarnation = 0;
  std::string zone;
  bool file_backed = false;
  Duration lease{};
  /// Numeric, or empty where pages go to the address of the control plane.
  std::string data_address;
  std::uint16_t tcp_port = 0;
  std::string pool{kDefaultPool};
  /// Beyond doubt: it runs under this kernel, and is reached on loopback with no relay between.
  bool on_this_machine = false;
  /// What the session's links prove that they have.
  transport::Secret link_secret{};
  std::uint32_t offload_runners = 0;
};

struct Reply {
  /// After `unanswered`, the call may or may not have taken effect. `no_rdma` refuses a slab that
  /// could be had over TCP.
  enum class Outcome : std::uint8_t { ok, refused, no_rdma, no_session, unanswered };

  Call call;
  Outcome outcome = Outcome::ok;
  std::string problem;
  NodeReport report;
  NodeFacts facts;
  std::vector<std::uint64_t> held_slab_ids;
  transport::SlabKey key;
  /// Numeric, each with its port.
  std::vector<std::string> addresses;

  bool ok() const { return outcome == Outcome::ok; }
};

/// Makes calls without blocking the store. Each gets one reply, within kTimeout, in any order.
class ControlPlane {
 public:
  static constexpr std::chrono::seconds kTimeout{10};

  virtual ~ControlPlane() = default;
  virtual void send(Call call) = 0;
  /// Costs one load from memory.
  virtual bool has_replies() const = 0;
  virtual std::vector<Reply> take_replies() = 0;
  /// Readable while there are replies.
  virtual int descriptor() const = 0;
  /// Blocks until every call to a node has its reply, or `limit` has passed.
  virtual void settle(Duration limit) = 0;
};

}  // namespace far::store
