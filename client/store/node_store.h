#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/safeguards.h"
#include "client/store/page_store.h"
#include "policies/placement.h"
#include "proto/region_layout.h"

namespace far {

enum class TransportChoice : std::uint8_t { automatic, rdma, tcp };

struct StoreOptions {
  static constexpr Bytes kLargestPart = gib(1);

  /// This store's own directory, made if it is missing; the caller keeps other daemons out of it.
  /// Empty keeps the state in memory.
  std::filesystem::path state_dir;
  /// Each is HOST:PORT. A name stands for all of its addresses, and is resolved again and again.
  std::vector<std::string> memnodes;
  /// The folder of this host's certificate. Empty reaches nodes without TLS.
  std::filesystem::path tls;
  /// Those of `memnodes` that are reached without TLS even so; each is a loopback address.
  std::vector<std::string> plain_memnodes;
  Encryption encryption = Encryption::automatic;
  /// Nodes of any other pool get no pages. Empty stands for the default pool.
  std::vector<std::string> pools;
  /// If named, it takes the pages of jobs of `reserved_priority` and above, while it has room.
  std::string reserved_pool;
  Priority reserved_priority{6};
  std::size_t replicas = kAutoReplicas;
  TransportChoice transport = TransportChoice::automatic;
  /// How long a fetch waits for a node that holds its only copy.
  Duration outage_limit = std::chrono::seconds(60);
  /// "round-robin", "free-space" or "two-choices".
  std::string placement = "round-robin";
  /// How many Movers to start, and how long each polls before it sleeps.
  std::size_t movers = 0;
  Duration mover_spin{};
  /// How long opening waits for nodes. It waits for none where the state holds slabs already.
  Duration open_timeout = std::chrono::seconds(5);
  /// Powers of two, from a chunk to kLargestPart. Existing state keeps the sizes that it has.
  Bytes slab_size = kDefaultSlabSize;
  Bytes write_buffer = mib(16);
  /// Each epoch moves at most `tier_moves` slabs between RAM and file nodes. A slab in a file
  /// comes back once an epoch reads more than `tier_hot_reads` of its pages.
  Duration tier_epoch = std::chrono::seconds(10);
  std::size_t tier_moves = 4;
  Pages tier_hot_reads{1024};

  bool uses_tls(const std::string& address) const {
    return !tls.empty() && std::ranges::count(plain_memnodes, address) == 0;
  }
};

/// `suspect` is connected but late with an answer; `down` is being reconnected.
enum class NodeHealth : std::uint8_t { connecting, up, suspect, down };

enum class DrainState : std::uint8_t { none, moving, done, refused };

struct NodeStatus {
  /// The numeric HOST:PORT, and the name that led to it.
  std::string address;
  std::string name;
  std::string zone;
  std::string pool;
  /// "tcp" or "rdma"; empty before the first connection.
  std::string transport;
  NodeHealth health = NodeHealth::connecting;
  /// Why it is not up, or why a drain was refused.
  std::string problem;
  /// Why it would lend no further slab, such as "is full"; empty if it would.
  std::string why_no_room;
  bool file_backed = false;
  bool tls = false;
  DrainState drain = DrainState::none;
  Bytes capacity;
  Bytes free;
  /// What this store leases there, and how much of that holds pages: what a drain has left to move.
  Bytes leased;
  Bytes used;
  Bytes read;
  Bytes written;
  std::uint64_t link_failures = 0;
  std::uint64_t bad_pages = 0;
  /// Equal for two addresses of one node, and new when it restarts.
  std::uint64_t identity = 0;
  /// It is in a pool that every job uses.
  bool is_common = false;
  /// An operator of this host has asked to drain it.
  bool drained_here = false;
  /// See proto/regions.proto.
  std::uint64_t regions_version = 0;
};

/// Which pages of a shared region a slab stands for, and for whom.
struct Origin {
  shared::RegionId region{};
  shared::Secret secret{};
  Pages first;
  Pages size;
  shared::Asker asker;
};

struct PartHolder {
  bool operator==(const PartHolder&) const = default;

  /// As in NodeStatus.
  std::string address;
  bool is_good = false;
};

struct RegionHolders {
  /// Of other nodes, nobody knows what they hold.
  std::set<std::string> answered;
  /// By region, and then by part.
  std::map<shared::RegionId, std::vector<std::vector<PartHolder>>> parts;
};

struct StoreStatus {
  std::vector<NodeStatus> nodes;
  /// Counted once, however many copies there are.
  Pages used;
  Pages free;
  /// Not yet on every node that should have them.
  Pages buffered;
  /// In use, with fewer reachable copies than asked for: the store is degraded unless this is zero.
  Pages short_of_replicas;
  /// In use, with no reachable copy.
  Pages unreachable;
  std::uint64_t failed_fetches = 0;
  std::uint64_t failovers = 0;
  Pages repaired;
  /// Copied between nodes by rebuilds, drains and tiering.
  Pages copied;
  /// Why no node can take a page of an ordinary job now, naming each; empty if one can.
  std::string why_no_room;
};

/// What a node needs to read one slot.
struct SealedPage {
  std::uint32_t slab = 0;
  std::uint32_t offset = 0;
  std::uint64_t key_id = 0;
  std::uint64_t nonce = 0;
  std::array<std::uint8_t, 16> tag{};
  /// It is still on its way to the nodes.
  bool is_buffered = false;
};

/// A good copy of a slab, on a node that allows offload.
struct OffloadSite {
  std::string address;
  bool uses_tls = false;
  std::uint64_t identity = 0;
  std::uint32_t runners = 0;
  std::uint64_t session = 0;
  std::array<std::uint8_t, 16> secret{};
  std::uint64_t slab_id = 0;
};

/// A PageStore on memory nodes, with what the daemon needs to run it. Only the thread that opened
/// it may call it. After any call but a const one, call poll() before sleeping.
class NodeStore : public PageStore {
 public:
  /// Watch these for input, level-triggered, and call poll(). They never change.
  virtual std::span<const int> descriptors() const = 0;
  /// Returns false if poll() has work already.
  virtual bool prepare_to_sleep() = 0;
  /// When poll() is due even if no descriptor is readable; Instant::max() for never.
  virtual Instant next_deadline() const = 0;
  /// Whether reads or writes are in flight.
  virtual bool busy() const = 0;
  /// Whether spinning on poll() may pay. It does not for writes, or for whole chunks.
  virtual bool expects_answer_soon() const = 0;

  /// Call once after opening, when every slot in use has been retained. Frees the others, and sends
  /// the writes that the last daemon left unfinished.
  virtual void finish_recovery() = 0;
  /// Returns every lease and empties the state, so every slot is gone. Blocks for a moment. Only
  /// destruction may follow. Destroying a store without this keeps its pages for the next daemon.
  virtual void close() = 0;

  /// Keeps at least `total` slots leased, used or free, until the next call. The wish is met when
  /// leased_slots() reaches it, and cannot be while full().
  virtual void reserve(Pages total) = 0;
  virtual Pages leased_slots() const = 0;

  /// Starts to move every page off the nodes with this address or name; status() shows how far it
  /// is. Returns why not, if the node is unknown or down, or the others lack room. A drained node
  /// gets no more pages until it restarts, or undrain() is called.
  virtual std::optional<std::string> drain(std::string_view node) = 0;
  /// What drain() would return, without starting.
  virtual std::optional<std::string> why_not_drain(std::string_view node) const = 0;
  /// Lets those nodes take pages again. Returns why not, if none is known or one is stopping.
  virtual std::optional<std::string> undrain(std::string_view node) = 0;

  /// Gives slots for pages in one part of a shared region, each with one reference, and starts to
  /// borrow them from the nodes. A page's digest will be under `key`. Throws Error.
  virtual std::vector<SlotRun> borrow(const Origin& origin, std::span<const shared::Tag> tags,
                                      KeyId key) = 0;
  /// Where to borrow from, from now on.
  virtual void set_holders(std::shared_ptr<const RegionHolders> holders) = 0;
  /// The pages that this user's borrowed slabs have room for in the tables.
  virtual Pages borrowed_by(std::uint32_t user) const = 0;
  enum class Loan : std::uint8_t { granted, awaited, refused };
  virtual Loan loan_of(Slot slot) const = 0;

  /// Nothing unless the slot was put for Audience::nodes_too.
  virtual std::optional<SealedPage> locate(Slot slot) const = 0;
  virtual std::vector<OffloadSite> sites_of(const SealedPage& page) const = 0;
  virtual std::array<unsigned char, 16> key_of(const SealedPage& page) = 0;

  /// Why no node is connected, naming each; nothing if one is.
  virtual std::optional<std::string> why_no_node() const = 0;
  virtual StoreStatus status() const = 0;
  virtual Encryption encryption() const = 0;
  /// Whether every page that is put from now on is encrypted, wherever it goes.
  virtual bool encrypts() const = 0;
};

/// Throws Error for wrong options, damaged state, or a transport that this host lacks.
/// Nodes that do not answer are no error: see why_no_node().
std::unique_ptr<NodeStore> open_store(const StoreOptions& options);

}  // namespace far
