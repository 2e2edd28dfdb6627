#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/store/nodes/control_plane.h"
#include "client/store/nodes/dialer.h"
#include "client/store/nodes/drivers.h"
#include "client/store/nodes/request_tag.h"
#include "client/store/nodes/transport_chooser.h"
#include "client/store/nodes/watchdog.h"
#include "client/store/slots/slab_table.h"
#include "policies/placement.h"

namespace far::store {

/// What the store's parts know of all its nodes together. Each Node reports to it.
class NodeTally {
 public:
  std::size_t usable() const { return usable_; }
  void add_usable() { ++usable_; }
  void remove_usable() { --usable_; }
  /// Some node has become fit or unfit to hold copies.
  void note_change() { changed_ = true; }
  bool has_changed() const { return changed_; }
  bool take_change() { return std::exchange(changed_, false); }
  /// A number that no other attempt to connect has had.
  std::uint64_t next_attempt() { return ++attempts_; }

 private:
  std::size_t usable_ = 0;
  bool changed_ = false;
  std::uint64_t attempts_ = 0;
};

/// What a store lends to its parts. It sets the time at each poll.
struct NodeContext {
  const StoreOptions& options;
  ControlPlane& control;
  Drivers& drivers;
  SlabTable& slabs;
  Instant now;
  NodeTally nodes;
};

/// The session with one node, and its link, which comes back with backoff whenever it breaks.
class Node {
 public:
  /// How long a node may be down before its copies are rebuilt elsewhere.
  static constexpr std::chrono::seconds kGrace{2};

  Node(NodeContext& context, NodeIndex index, NodeRecord& record);

  NodeIndex index() const { return index_; }
  const std::string& address() const { return address_; }
  const std::string& problem() const { return problem_; }
  /// Of the latest link that came up.
  std::optional<transport::Kind> kind() const { return kind_; }
  /// Changes whenever the connection is given up.
  std::uint64_t attempt() const { return attempt_; }
  Candidate candidate() const;
  NodeStatus status() const;
  /// With no runners unless it allows offload, and answers.
  OffloadSite offload_site() const;

  bool usable() const { return state_ == LinkState::up; }
  bool late() const { return watchdog_.late() || (retiring_ && retiring_->watchdog.late()); }
  bool busy() const { return !watchdog_.idle() || (retiring_ && !retiring_->watchdog.idle()); }
  bool file_backed() const { return facts_.file_backed; }
  /// Has answered at some time, so its facts are known.
  bool known() const { return facts_.incarnation != 0; }
  /// No plain page may be written to it. This changes only while it has no link.
  bool needs_seals() const;
  /// Empty where this host does not use its pool, or has yet to learn it.
  std::optional<Pool> pool() const { return pool_; }
  /// Of a pool that this host does not use. It counts as draining.
  bool foreign() const { return known() && !pool_; }
  /// Has been neither reached nor missed yet.
  bool untried() const { return !usable() && problem_.empty(); }
  /// Down for longer than kGrace.
  bool absent() const { return absent_; }
  Duration outage() const { return usable() ? Duration{} : context_.now - down_since_; }
  bool draining() const;
  /// Would answer a request for a slab at once, though perhaps with no.
  bool responsive() const;
  bool has_room() const;
  /// Why it has no room, to follow its address.
  std::string why_no_room() const;
  bool has_regions() const { return report_.has_regions; }
  /// Drains of its own accord, which no host can undo.
  bool stopping() const { return usable() && report_.draining; }

  /// Returns false, and gives the link up, if it has broken.
  [[nodiscard]] bool submit(RequestTag request_tag, std::span<const transport::Extent> extents);
  [[nodiscard]] bool submit(RequestTag request_tag, const transport::LineList& list);
  void on_completion(RequestTag request_tag, transport::Kind over, Status status);
  /// Returns false if it will make the call again, so that another reply follows.
  bool on_reply(const Reply& reply);
  /// Whether tick() has something to do that no timer announces.
  bool needs_tick() const;
  /// Returns when it is next due.
  Instant tick();

  void lease(std::uint64_t slab_id);
  /// The lease has been answered, or no longer matters.
  void end_lease() { --leases_in_flight_; }
  void borrow(const Slab& slab, std::uint64_t slab_id, bool check);
  void end_borrowing() { --loans_in_flight_; }
  bool leasing() const { return leases_in_flight_ + loans_in_flight_ > 0; }
  void mark_mute() { mute_ = true; }
  void release(std::uint64_t slab_id) { unwanted_.push_back(slab_id); }
  void send_releases();
  void set_drained(bool drained);
  void count_bad_page() { ++counters_.bad_pages; }
  /// Returns every lease. The node must not be used afterwards.
  void close();

  /// The --memnode that lists it now; empty if none does, and then it gets no new slabs.
  std::string name;

 private:
  /// `closing` waits for the requests of a broken link to fail.
  enum class LinkState : std::uint8_t { waiting, opening, connecting, up, closing };
  /// The link of the other kind, from a switch until its last request has ended.
  struct Retiring {
    std::unique_ptr<transport::Link> link;
    Watchdog watchdog;
  };

  bool drained_here() const {
    return record_.drained != 0 && record_.drained == facts_.incarnation;
  }
  Call make_call(Call::Kind kind) const;
  void send(Call::Kind kind, std::vector<std::uint64_t> slab_ids = {});
  bool on_submitted(RequestTag request_tag, bool taken, Bytes size);
  void on_opened(const Reply& reply);
  void join_pool();
  void reconcile(std::vector<std::uint64_t> held);
  bool has_tcp() const { return context_.drivers.get(transport::Kind::tcp) != nullptr; }
  /// Whether both ends have a device. The chooser learns why not.
  bool may_have_rdma();
  void dial(transport::Kind kind);
  void tick_connecting();
  void on_key(const Reply& reply);
  void use_dialled_link();
  void come_up();
  Instant tick_switching();
  void switch_links();
  bool lease_over_tcp(const Reply& refusal);
  void repeat_leases(bool rdma);
  void tick_up();
  void take_answer(const Reply& reply);
  void take_report(const NodeReport& report);
  void fail(const std::string& cause);

  NodeContext& context_;
  NodeIndex index_;
  NodeRecord& record_;
  std::string address_;
  LinkState state_ = LinkState::waiting;
  std::uint64_t attempt_;
  std::unique_ptr<transport::Link> link_;
  std::optional<transport::Kind> kind_;
  Watchdog watchdog_;
  /// While it is connecting, and while it is up and prepares a switch.
  std::optional<Dialer> dialer_;
  std::optional<Retiring> retiring_;
  TransportChooser chooser_;
  /// Refused over RDMA, and waiting for the switch to TCP.
  std::vector<Call> leases_to_repeat_;
  NodeFacts facts_;
  std::optional<Pool> pool_;
  NodeReport report_;
  NodeStatus counters_;
  std::string problem_;
  std::string last_refusal_;

  /// When to try again or to renew, as the phase has it.
  Instant due_;
  Instant down_since_;
  Instant up_since_;
  Duration backoff_{};
  unsigned timeouts_ = 0;
  bool absent_ = false;
  bool renewing_ = false;
  /// Since the last renewal, the control plane has failed to answer, or has refused a slab.
  bool mute_ = false;
  bool refused_ = false;
  std::size_t leases_in_flight_ = 0;
  std::size_t loans_in_flight_ = 0;
  std::vector<std::uint64_t> unwanted_;
};

}  // namespace far::store
