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
#include "memnode/host_rules.h"
#include "memnode/refusal.h"
#include "transport/server.h"

namespace far::memnode {

struct Credentials {
  std::uint64_t session = 0;
  transport::Secret secret{};
  /// As HostRules knows it.
  std::string host;
  /// By a certificate. An address proves nothing and may change, so it binds no session.
  bool host_is_proven = false;
};

struct DataServers {
  std::unique_ptr<transport::Server> tcp;
  /// Null where the node can never have RDMA.
  std::unique_ptr<transport::Server> rdma;
};

/// Which host holds which slab. Any thread may call it. A request that is not granted throws
/// Refusal, and one with the right secret extends the session's leases.
class LeaseTable {
 public:
  static constexpr Bytes kLargestSlab = gib(1);
  /// Keeps the list of a session's slabs within one gRPC message.
  static constexpr std::size_t kMostSlabsInSession = 1U << 18U;

  struct Limits {
    Bytes capacity;
    std::size_t sessions = 0;
    std::chrono::seconds lease{};
    /// In flight over RDMA, among hosts that compete.
    std::uint32_t rdma_requests = 0;
    HostRules hosts;
  };
  struct State {
    Bytes capacity;
    Bytes leased;
    bool draining = false;
    /// The part of `leased` that no session holds.
    Bytes allotted;
  };
  /// The node as one session sees it.
  struct Offer {
    Bytes capacity;
    Bytes free;
    bool draining = false;
    bool host_limited = false;
    std::uint32_t requests_granted = 0;
    std::uint16_t rdma_port = 0;
  };
  struct Opened {
    /// What the session holds already.
    std::vector<std::uint64_t> slabs;
    std::uint64_t challenge = 0;
  };
  struct Figures {
    State state;
    std::size_t sessions = 0;
    std::size_t slabs = 0;
    std::map<std::string, Bytes> leased_by_host;
    std::uint64_t expired_sessions = 0;
    std::uint64_t refused_leases = 0;
    transport::Server::Traffic tcp;
    std::optional<transport::Server::Traffic> rdma;
  };

  LeaseTable(Limits limits, Backing backing, DataServers servers);

  Opened open(const Credentials& credentials, const std::string& host_name);
  /// Cuts off the session's links of lower epochs. Each data server knows only its own, and a late
  /// write over one transport must not land on a newer page from the other.
  void cut_off_below(const Credentials& credentials, std::uint64_t epoch);
  void renew(const Credentials& credentials, std::uint32_t requests_wanted);
  transport::SlabKey lease(const Credentials& credentials, std::uint64_t slab, Bytes size,
                           bool rdma);
  /// The same for pages that are not the session's, and that it may only read.
  transport::SlabKey lend(const Credentials& credentials, std::uint64_t slab, SlabMemory pages,
                          bool rdma);
  /// Ignores slabs that the session does not hold, so that the call can be retried.
  void release(const Credentials& credentials, std::span<const std::uint64_t> slabs);
  void close(const Credentials& credentials);

  /// The memory of these slabs of the session's own, which stays while the result does.
  std::shared_ptr<const std::vector<SlabMemory>> pin(const Credentials& credentials,
                                                     std::span<const std::uint64_t> slabs);

  void check_host(const std::string& host) const;
  /// Zeros that count against `host` for as long as they exist, whatever becomes of its sessions.
  SlabMemory allot(const std::string& host, Bytes size);

  /// Ends the sessions that, with `elapsed` more, have been silent for longer than the lease,
  /// and grants requests anew.
  void age(Duration elapsed);
  void start_draining();
  State state() const;
  Offer offer_to(std::uint64_t session) const;
  Offer offer_to(const std::string& host) const;
  /// Waits for the threads of the data servers.
  Figures figures() const;

 private:
  struct Slab {
    SlabMemory memory;
    bool is_loan = false;
    bool on_rdma = false;

    /// What the session is charged for it.
    Bytes size() const { return Bytes{is_loan ? 0 : memory.bytes.size()}; }
  };
  struct Host {
    std::uint64_t number = 0;
    std::size_t sessions = 0;
    Bytes leased;
  };
  using Hosts = std::map<std::string, Host>;
  struct Session {
    transport::Secret secret{};
    std::uint64_t challenge = 0;
    Hosts::iterator host;
    /// For the log.
    std::string host_name;
    Duration silence{};
    std::uint32_t requests_wanted = 0;
    std::uint32_t requests_granted = 0;
    std::map<std::uint64_t, Slab> slabs;
  };

  void start_session(const Credentials& credentials, const std::string& host_name);
  void grant_requests();
  Session& authenticate(const Credentials& credentials);
  Hosts::iterator find_or_add(const std::string& host);
  void forget_if_idle(Hosts::iterator host);
  /// Charges the host for it.
  SlabMemory take_room(Hosts::iterator host, Bytes size);
  void refund(Hosts::iterator host, Bytes size);
  /// Gives the session the Slab that `make()` returns, unless it has one by that id.
  template <typename Make>
  transport::SlabKey hold(const Credentials& credentials, std::uint64_t slab, bool rdma, Make make);
  void remove_slab(std::uint64_t id, Session& session, std::uint64_t slab);
  /// Returns how much the session held.
  Bytes end_session(std::uint64_t id);

  /// The end of a loan may free allotted memory, which takes this again.
  mutable std::recursive_mutex mutex_;
  Limits limits_;
  State state_;
  bool allocation_failing_ = false;
  std::uint64_t expired_sessions_ = 0;
  std::uint64_t refused_leases_ = 0;
  // In this order, the servers stop before the slabs go, and the slabs before their backing.
  Backing backing_;
  std::uint64_t last_host_number_ = 0;
  Hosts hosts_;
  std::map<std::uint64_t, Session> sessions_;
  DataServers servers_;
};

}  // namespace far::memnode
