#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/clock.h"
#include "policies/fairness.h"
#include "transport/link.h"

/// The node's end of the data path.
namespace far::transport {

struct ServerOptions {
  /// A numeric address. The server picks its own port.
  std::string host;
  /// How long to keep polling after the last request before sleeping.
  Duration spin{};
  /// Lets TCP send long reads without copying. The kernel may then read a slab's pages after it is
  /// withdrawn, so its memory must be unmapped and never reused.
  bool lends_pages = false;
  /// How long a TCP connection may take to prove its secret, or to take its refusal.
  Duration timeout = std::chrono::seconds(5);
  /// A link has three connections. Past either of these limits, a new one is refused. A session's
  /// further links only add speed, so they are refused past a quarter of the first.
  std::size_t most_connections = 6144;
  std::size_t most_connections_per_session = 48;
  /// TCP connections that have proved nothing yet. Past this, the oldest is closed.
  std::size_t most_strangers = 1024;
};

/// Whose a session is. On TCP, the sessions of one host share that host's turns.
struct Tenant {
  std::uint64_t host = 0;
  Priority priority;
};

enum class Rights : bool { read_write, read_only };

/// Serves slabs to the sessions that hold them, on a thread of its own. Any thread may call it.
class Server {
 public:
  struct Traffic {
    Bytes read;
    Bytes written;
    /// Connections and, on TCP, requests.
    std::uint64_t refused = 0;
    /// RDMA only: slabs registered since the start.
    std::uint64_t registrations = 0;
  };

  virtual ~Server() = default;
  /// An RDMA server's is zero while no device can serve its address, and changes with the device.
  virtual std::uint16_t port() const = 0;
  virtual void open_session(std::uint64_t session, const Secret& secret, Tenant tenant) = 0;
  /// Cuts off its links of lower epochs, and refuses such from now on.
  virtual void cut_off_below(std::uint64_t session, std::uint64_t epoch) = 0;
  /// Cuts off its links and withdraws its slabs before it returns.
  virtual void close_session(std::uint64_t session) = 0;
  /// Lets `session` reach `memory`. RDMA registers it with the device of the
  /// session's link, so one must have connected. Exposing again gives the same key, unless a link
  /// has come through another device since. Throws Error.
  virtual SlabKey expose(std::uint64_t session, std::uint64_t slab, std::span<std::byte> memory,
                         Rights rights = Rights::read_write) = 0;
  /// Nothing touches the slab's memory after this returns, but see `lends_pages`. A link that is
  /// still moving its pages breaks.
  virtual void withdraw(std::uint64_t session, std::uint64_t slab) = 0;
  /// What passed through this process: no bytes, on RDMA.
  virtual Traffic traffic() const = 0;
};

/// Throws Error, with the cure, where io_uring is forbidden or RDMA is asked for on loopback.
std::unique_ptr<Server> make_server(Kind kind, const ServerOptions& options);

}  // namespace far::transport
