#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "memnode/backing.h"
#include "transport/server.h"

namespace far::memnode {

/// Why a host's request was not granted.
class Refusal : public std::runtime_error {
 public:
  enum class Cause { malformed, unknown_session, wrong_secret, no_room, no_rdma };

  Refusal(Cause cause, const std::string& text) : std::runtime_error(text), cause_(cause) {}
  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

struct Credentials {
  std::uint64_t session = 0;
  transport::Secret secret{};
};

struct DataServers {
  std::unique_ptr<transport::Server> tcp;
  /// Null where the node has no RDMA.
  std::unique_ptr<transport::Server> rdma;
};

/// Which host holds which slab. Any thread may call it. A request that is not granted throws
/// Refusal, and one with the right secret extends the session's leases.
class Leases {
 public:
  static constexpr Bytes kLargestSlab = gib(1);
  /// Keeps the list of a session's slabs within one gRPC message.
  static constexpr std::size_t kMostSlabsInSession = 1U << 18U;

  struct Limits {
    Bytes capacity;
    std::size_t sessions = 0;
    std::chrono::seconds lease{};
  };
  struct State {
    Bytes capacity;
    Bytes leased;
    bool draining = false;
  };
  struct Figures {
    State state;
    std::size_t sessions = 0;
    std::size_t slabs = 0;
    std::uint64_t expired_sessions = 0;
    std::uint64_t refused_leases = 0;
    transport::Server::Traffic tcp;
    std::optional<transport::Server::Traffic> rdma;
  };

  Leases(Limits limits, std::unique_ptr<Backing> backing, DataServers servers);

  /// Returns the slabs that the session holds already.
  std::vector<std::uint64_t> open(const Credentials& credentials, const std::string& host_name);
  void renew(const Credentials& credentials);
  transport::SlabKey lease(const Credentials& credentials, std::uint64_t slab, Bytes size,
                           bool rdma);
  /// Ignores slabs that the session does not hold, so that the call can be retried.
  void release(const Credentials& credentials, std::span<const std::uint64_t> slabs);
  void close(const Credentials& credentials);

  /// Ends the sessions that, with `elapsed` more, have been silent for longer than the lease.
  void age(Duration elapsed);
  void start_draining();
  State state() const;
  /// Waits for the threads of the data servers.
  Figures figures() const;

 private:
  struct Slab {
    std::unique_ptr<SlabMemory> memory;
    bool on_rdma = false;

    Bytes size() const { return Bytes{memory->bytes().size()}; }
  };
  struct Session {
    transport::Secret secret{};
    std::string host_name;
    Duration silence{};
    std::map<std::uint64_t, Slab> slabs;
  };

  Session& authenticate(const Credentials& credentials);
  void add_slab(std::uint64_t id, Session& session, std::uint64_t slab, Bytes size);
  void remove_slab(std::uint64_t id, Session& session, std::uint64_t slab);
  /// Returns how much the session held.
  Bytes end_session(std::uint64_t id);

  mutable std::mutex mutex_;
  Limits limits_;
  State state_;
  bool allocation_failing_ = false;
  std::uint64_t expired_sessions_ = 0;
  std::uint64_t refused_leases_ = 0;
  // In this order, the servers stop before the slabs go, and the slabs before their backing.
  std::unique_ptr<Backing> backing_;
  std::map<std::uint64_t, Session> sessions_;
  DataServers servers_;
};

}  // namespace far::memnode
