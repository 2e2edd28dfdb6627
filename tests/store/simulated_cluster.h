#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "base/mapping.h"
#include "client/store/node_store.h"
#include "client/store/nodes/control_plane.h"

namespace far::testing {

/// A memory node. Tests set its fields directly.
struct SimulatedNode {
  /// What one of the two data servers knows of a session.
  struct Links {
    std::uint64_t epoch = 0;
    /// The drivers that have connected in that epoch.
    std::set<std::uint64_t> drivers;
    std::uint64_t store = 0;
  };
  struct Session {
    transport::Secret secret{};
    std::map<transport::Kind, Links> links;
    std::map<std::uint64_t, Mapping> slabs;
    std::set<std::uint64_t> registered;
  };

  std::string address;
  std::string zone;
  std::string pool{kDefaultPool};
  Bytes capacity = mib(64);
  bool file_backed = false;
  bool on_this_machine = true;
  bool has_rdma = false;
  /// It offers RDMA, but nothing can connect that way.
  bool rdma_broken = false;
  /// RDMA links connect, but every request breaks its link.
  bool rdma_fails_requests = false;
  bool tcp_broken = false;
  /// The most that one session can have registered for RDMA.
  Bytes lockable = gib(1);
  /// Changing it stands for replacing the device: the port and all keys change, and RDMA links
  /// break.
  std::uint16_t device = 0;
  std::uint64_t rdma_greetings = 0;
  /// The control plane answers, and links connect, but every request breaks its link.
  bool fails_requests = false;
  bool draining = false;
  /// Added to the time of everything that it does.
  Duration slowness{};
  /// Requests in flight over RDMA: what it grants, what a link keeps to, and the most asked for.
  std::uint32_t requests_granted = 0;
  std::uint32_t requests_kept_to = 0;
  std::uint32_t requests_wanted = 0;

  bool alive = true;
  bool stopped = false;
  std::uint64_t incarnation = 0;
  /// Links that were made before this last changed are broken.
  std::uint64_t link_era = 0;
  std::map<std::uint64_t, Session> sessions;
  std::vector<std::function<void()>> held_back;

  Bytes leased() const;
  std::uint16_t rdma_port() const { return has_rdma ? 2 + device : 0; }
  std::uint32_t rdma_key_of(std::uint64_t slab) const {
    return static_cast<std::uint32_t>(~slab) + device;
  }
};

class SimulatedCluster;

/// Runs each mover's chores in order, at random polls, and hands them back at later ones.
class SimulatedMovers final : public Movers {
 public:
  SimulatedMovers(SimulatedCluster& cluster, std::size_t count)
      : cluster_(cluster), movers_(count) {}

  std::size_t count() const override { return movers_.size(); }
  void post(Mover mover, Chore& chore) override;
  void call(Mover mover, const std::function<void()>& action) override;
  void report(Chore& chore) override { reports_.push_back(&chore); }
  void tend(Mover mover, Sockets* sockets) override { at(mover).sockets = sockets; }
  void poll() override;
  bool busy() const override { return unfinished_ > 0; }
  bool prepare_to_sleep() override;
  int descriptor() const override { return -1; }

  /// As when the daemon is killed.
  void forget_chores();

 private:
  struct Thread {
    std::deque<Chore*> chores;
    Sockets* sockets = nullptr;
  };

  Thread& at(Mover mover) { return movers_.at(static_cast<std::size_t>(mover) - 1); }
  void run_next(Thread& thread);

  SimulatedCluster& cluster_;
  std::vector<Thread> movers_;
  std::deque<Chore*> reports_;
  std::size_t unfinished_ = 0;
};

/// Nodes, a network, DNS and a clock for the real store to run on, all decided by one seed.
/// Everything takes a random time, so requests and replies overtake each other, and a write on a
/// broken link may land late. It throws Error when the store breaks a rule of the transport.
class SimulatedCluster {
 public:
  /// Stands for every node that add_node() made.
  static constexpr const char* kName = "nodes.test:7000";

  explicit SimulatedCluster(std::uint64_t seed);

  SimulatedNode& add_node(Bytes capacity = mib(64), const std::string& zone = {});
  /// Does not wait for nodes. The store must end before the cluster does.
  std::unique_ptr<NodeStore> open_store(const StoreOptions& options);

  Instant now() const { return now_; }
  /// Lets time pass, at least a microsecond, until `deadline` or until a store has input.
  void sleep_until(Instant deadline);

  void kill(SimulatedNode& node);
  /// It comes back empty.
  void restart(SimulatedNode& node);
  /// Like a partition: it neither answers nor refuses, and catches up when it resumes.
  static void stop(SimulatedNode& node) { node.stopped = true; }
  void resume(SimulatedNode& node);
  void break_links(SimulatedNode& node);
  /// Flips a bit in about one of every `one_in` pages.
  void corrupt(SimulatedNode& node, std::uint64_t one_in);

  // What the simulated driver and control plane are built from.
  std::uint64_t pick(std::uint64_t below) { return random_() % below; }
  void later(std::function<void()> action, Duration extra = {});
  /// Runs `action` once a message has reached the node, and the node runs.
  void at_node(SimulatedNode& node, std::function<void()> action);
  SimulatedNode* find(const std::string& address);
  void wake() { woken_ = true; }

  std::deque<SimulatedNode> nodes;
  std::map<std::string, std::vector<std::string>> dns;
  bool host_has_rdma = false;
  /// Only for nodes with RDMA, since the cluster itself has one thread.
  bool has_real_movers = false;
  std::uint64_t requests = 0;
  std::uint64_t extents = 0;
  std::uint64_t stores_opened = 0;
  std::uint64_t drivers_made = 0;

 private:
  std::mt19937_64 random_;
  Instant now_{std::chrono::hours(1)};
  std::multimap<Instant, std::function<void()>> events_;
  bool woken_ = false;
};

std::unique_ptr<transport::Driver> make_simulated_driver(SimulatedCluster& cluster,
                                                         transport::Kind kind);
std::unique_ptr<store::ControlPlane> make_simulated_control(SimulatedCluster& cluster);

}  // namespace far::testing
