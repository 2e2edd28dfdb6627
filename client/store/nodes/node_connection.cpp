#include <algorithm>

#include "base/error.h"
#include "base/host_port.h"
#include "base/log.h"
#include "base/text.h"
#include "client/store/nodes/node.h"

// How a node gets from down to up, and back.
namespace far::store {

using namespace std::chrono_literals;
using transport::Kind;
using transport::Link;

bool Node::needs_tick() const {
  switch (state_) {
    case LinkState::up:
    case LinkState::keying:
      return link_->state() != Link::State::up;
    case LinkState::connecting:
      return link_->state() != Link::State::connecting;
    case LinkState::closing:
      return watchdog_.idle();
    default:
      return false;
  }
}

Instant Node::tick() {
  const Instant now = context_.now;
  if (state_ == LinkState::connecting) tick_connecting();
  if (state_ == LinkState::keying && link_->state() != Link::State::up) fail(link_->failure());
  if (state_ == LinkState::up) tick_up();
  if (state_ == LinkState::closing && watchdog_.idle()) {
    link_.reset();
    watchdog_ = {};
    state_ = LinkState::waiting;
  }
  if (state_ == LinkState::waiting && now >= due_) {
    state_ = LinkState::opening;
    send(Call::Kind::open);
  }
  if (usable()) return due_;

  if (outage() >= kGrace && !std::exchange(absent_, true)) context_.nodes.note_change();
  const bool timed = state_ == LinkState::waiting || state_ == LinkState::connecting;
  return std::min(timed ? due_ : Instant::max(), absent_ ? Instant::max() : down_since_ + kGrace);
}

void Node::on_opened(const Reply& reply) {
  if (!reply.ok()) return fail(reply.problem);
  facts_ = reply.facts;
  join_pool();
  take_report(reply.report);
  reconcile(reply.held_slab_ids);
  try {
    // Any slab may come to be copied to any node, so one that needs seals decides for all pages.
    if (needs_seals()) context_.slabs.codec().start_sealing();
  } catch (const Error& error) {
    return fail(fmt::format("its pages must be encrypted: {}", error.what()));
  }

  why_not_rdma_ = context_.drivers.why_not(Kind::rdma);
  if (why_not_rdma_.empty() && facts_.rdma_port == 0) why_not_rdma_ = "the node offers no RDMA";
  connect(why_not_rdma_.empty() ? Kind::rdma : Kind::tcp);
}

void Node::join_pool() {
  pool_.reset();
  if (is_common_pool(context_.options.pools, facts_.pool)) {
    pool_ = Pool::common;
  } else if (facts_.pool == context_.options.reserved_pool) {
    pool_ = Pool::reserved;
  } else {
    log::warning(
        R"(node {} gets no pages: neither --pool nor --reserved-pool names its pool, "{}")",
        address_, facts_.pool);
  }
}

void Node::reconcile(std::vector<std::uint64_t> held) {
  std::ranges::sort(held);
  std::vector<std::uint64_t> known;
  Bytes gone;
  for (Slab& slab : context_.slabs.all()) {
    for (const CopyIndex copy : slab.copies) {
      const CopyRecord& record = slab.copy(copy);
      if (record.node != index_) continue;
      known.push_back(record.key.id);
      if (std::ranges::binary_search(held, record.key.id)) continue;
      gone += to_bytes(Pages{slab.used});
      context_.slabs.drop_copy(slab, copy);
    }
  }
  std::ranges::sort(known);

  std::ranges::set_difference(held, known, std::back_inserter(unwanted_));
  if (gone > Bytes{}) {
    log::warning("node {} has restarted or ended the lease: its copies of {} are gone", address_,
                 format_size(gone));
  }
}

void Node::connect(Kind kind) {
  transport::Driver* driver = context_.drivers.get(kind);
  if (driver == nullptr) {
    return fail(fmt::format("no RDMA ({}) and no TCP ({})", why_not_rdma_,
                            context_.drivers.why_not(Kind::tcp)));
  }
  // No later daemon may use this epoch again.
  ++record_.epoch;
  order_stores();
  link_kind_ = kind;
  link_ = driver->connect(
      {.host = facts_.data_address.empty() ? HostPort::parse(address_).host : facts_.data_address,
       .port = kind == Kind::rdma ? facts_.rdma_port : facts_.tcp_port,
       .session = record_.session,
       .secret = facts_.link_secret,
       .epoch = record_.epoch});
  const bool can_fall_back = kind == Kind::rdma && context_.drivers.get(Kind::tcp) != nullptr;
  due_ = context_.now + (can_fall_back ? 4s : 10s);
  state_ = LinkState::connecting;
}

void Node::tick_connecting() {
  if (link_->state() == Link::State::up) return request_keys();
  if (link_->state() == Link::State::connecting && context_.now < due_) return;
  const std::string cause =
      link_->state() == Link::State::broken ? link_->failure() : "connecting timed out";
  if (link_kind_ == Kind::tcp || context_.drivers.get(Kind::tcp) == nullptr) return fail(cause);
  why_not_rdma_ = cause;
  connect(Kind::tcp);
}

void Node::request_keys() {
  state_ = LinkState::keying;
  awaited_keys_.clear();
  for (const Slab& slab : context_.slabs.all()) {
    for (const CopyIndex copy : slab.copies) {
      const CopyRecord& record = slab.copy(copy);
      if (link_kind_ != Kind::rdma || record.node != index_ || record.has_rdma_key != 0) continue;
      awaited_keys_[record.key.id] = {slab.index, copy};
      send(Call::Kind::lease, {record.key.id});
    }
  }
  if (awaited_keys_.empty()) come_up();
}

void Node::on_key(const Reply& reply) {
  if (reply.outcome == Reply::Outcome::refused && context_.drivers.get(Kind::tcp) != nullptr) {
    why_not_rdma_ = reply.problem;
    attempt_ = context_.nodes.next_attempt();
    return connect(Kind::tcp);
  }
  if (!reply.ok()) return fail(reply.problem);
  const std::uint64_t id = reply.call.slab_ids.front();
  const auto [index, copy] = awaited_keys_.extract(id).mapped();
  Slab& slab = context_.slabs[index];
  if (slab.copy(copy).key.id == id) SlabTable::set_rdma_key(slab, copy, reply.key);
  if (awaited_keys_.empty()) come_up();
}

void Node::come_up() {
  if (link_kind_ == Kind::rdma) {
    log::info("node {}: connected over RDMA", address_);
  } else if (context_.options.transport == TransportChoice::tcp) {
    log::info("node {}: connected over TCP", address_);
  } else {
    log::info("node {}: connected over TCP, not RDMA: {}", address_, why_not_rdma_);
  }
  if (report_.capacity < context_.slabs.slab_size()) {
    log::warning("node {} is too small to use: give it a --capacity of at least {}", address_,
                 format_size(context_.slabs.slab_size()));
  }
  state_ = LinkState::up;
  kind_ = link_kind_;
  problem_.clear();
  absent_ = renewing_ = mute_ = refused_ = false;
  due_ = up_since_ = context_.now;
  context_.nodes.add_usable();
  context_.nodes.note_change();
}

void Node::fail(const std::string& cause) {
  const Instant now = context_.now;
  if (problem_.empty()) log::warning("node {} is unreachable: {}; trying again", address_, cause);
  problem_ = cause.empty() ? "the link broke" : cause;
  if (usable()) {
    if (now - up_since_ > 1s) backoff_ = {};
    down_since_ = now;
    ++counters_.link_failures;
    context_.nodes.remove_usable();
    context_.nodes.note_change();
  }
  if (link_) link_->abandon(problem_);
  state_ = LinkState::closing;
  attempt_ = context_.nodes.next_attempt();
  due_ = now + backoff_;
  backoff_ = std::clamp<Duration>(backoff_ * 2, 20ms, 1s);
}

}  // namespace far::store
