#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/clock.h"
#include "base/result.h"
#include "base/units.h"

/// The host's end of the data path.
namespace far::transport {

enum class Kind : std::uint8_t { tcp, rdma };

using Secret = std::array<std::uint8_t, 16>;

/// What a node's control plane tells a host about its data plane.
struct Endpoint {
  /// A numeric address.
  std::string host;
  std::uint16_t port = 0;
  /// Names the host's session on that node, and proves that the caller holds it.
  std::uint64_t session = 0;
  Secret secret{};
  /// Before the node accepts a link, it cuts off the session's links of that kind with a lower
  /// epoch, so that a late write cannot land. It refuses an epoch below the highest that it has
  /// seen.
  std::uint64_t epoch = 0;
};

/// How one leased slab is addressed.
struct SlabKey {
  std::uint64_t id = 0;
  /// RDMA only.
  std::uint64_t address = 0;
  std::uint32_t remote_key = 0;
};

/// Adjacent pages of a slab, and as many adjacent pages of added memory.
struct Extent {
  SlabKey slab;
  Pages offset;
  Pages size;
  std::byte* local = nullptr;
};

/// A line under a page and its tag of 16 bytes, in bytes from the start of their slab.
struct Line {
  const SlabKey* slab = nullptr;
  std::uint32_t offset = 0;
  std::uint32_t tag_offset = 0;
};

/// Lines of one size, a power of two from 64. Both they and their tags arrive packed, in order, in
/// added memory.
struct LineList {
  std::span<const Line> lines;
  Bytes size;
  std::byte* local = nullptr;
  std::byte* local_tags = nullptr;
};

/// In falling order of urgency. A demand read never queues behind the others' bytes. Requests are
/// not ordered against each other.
enum class Operation : std::uint8_t { demand_read, prefetch_read, write };

struct Completion {
  std::uint64_t tag = 0;
  Status status;
};

/// A pipelined connection to one node. Any failure breaks it for good and fails all its requests.
class Link {
 public:
  enum class State : std::uint8_t { connecting, up, broken };
  static constexpr std::size_t kMostRequests = 2048;

  /// No completion follows, and local memory is not touched afterwards.
  virtual ~Link() = default;
  virtual State state() const = 0;
  /// Why it broke.
  virtual std::string failure() const = 0;
  /// Queues up to a chunk of pages, until the next Driver::poll(). Exactly one completion follows,
  /// after which local memory is not touched. Returns false, and queues nothing, unless the link is
  /// up and has fewer than kMostRequests in flight.
  [[nodiscard]] virtual bool submit(Operation operation, std::span<const Extent> extents,
                                    std::uint64_t tag) = 0;
  /// The same for a read of up to 512 lines, which with their tags come to under 128 KiB.
  [[nodiscard]] virtual bool submit_lines(Operation operation, const LineList& list,
                                          std::uint64_t tag) = 0;
  /// Breaks the link now, as a deadline that the caller keeps may require.
  virtual void abandon(std::string reason) = 0;

  /// A node sees no RDMA request, so it cannot order them, and grants a number in flight instead;
  /// zero is any number. The rest wait here, the most urgent first. So that none starves, an
  /// operation with nothing in flight may start one request regardless. TCP ignores it.
  virtual void limit_requests(std::uint32_t /*most*/) {}
  /// The most that were submitted and unfinished at once since the last call.
  virtual std::uint32_t take_most_requests() { return 0; }
};

/// Runs all the links of one kind for one thread, the one that made it. No call blocks.
class Driver {
 public:
  enum class Access : std::uint8_t { source, target };
  /// Totals since the driver was made.
  struct Counters {
    /// Calls that handed work over: io_uring_enter, send, or ibv_post_send.
    std::uint64_t posts = 0;
    /// Sends and receives on TCP; reads and writes on RDMA.
    std::uint64_t work_requests = 0;
    /// RDMA only: work requests that asked for a completion, and memory registrations.
    std::uint64_t signalled = 0;
    std::uint64_t registrations = 0;
    /// RDMA only: the most requests that one link had with the device at once.
    std::uint64_t most_in_flight = 0;
  };

  /// Destroy its links first.
  virtual ~Driver() = default;
  /// Why no link could work now, with the cure; empty if one might. Devices come and go.
  virtual std::string why_unusable() { return {}; }
  /// Adds memory for every link present and future. A link whose device cannot take it breaks.
  virtual void add_memory(std::span<std::byte> memory, Access access) = 0;
  virtual void remove_memory(std::span<std::byte> memory) = 0;
  virtual std::unique_ptr<Link> connect(const Endpoint& endpoint) = 0;
  /// Sends what is queued in as few calls as it can, and returns how many `completions` it filled.
  virtual std::size_t poll(std::span<Completion> completions) = 0;
  /// Returns false if poll() has work already. Otherwise descriptor() becomes readable when it has.
  /// On TCP, arriving bytes may also end this thread's blocking calls with EINTR, as a signal
  /// would.
  virtual bool prepare_to_sleep() = 0;
  virtual int descriptor() const = 0;
  virtual Counters counters() const { return {}; }
};

/// Throws Error, with the cure, where io_uring is forbidden.
std::unique_ptr<Driver> make_driver(Kind kind);

}  // namespace far::transport
