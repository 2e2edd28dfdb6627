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
  if (dialer_ && dialer_->needs_advance()) return true;
  if (state_ == LinkState::closing) return !busy();
  return usable() &&
         (link_->state() != Link::State::up || (retiring_ && retiring_->watchdog.idle()));
}

Instant Node::tick() {
  const Instant now = context_.now;
  if (state_ == LinkState::connecting) tick_connecting();
  if (state_ == LinkState::up) tick_up();
  if (state_ == LinkState::closing && !busy()) {
    retiring_.reset();
    link_.reset();
    watchdog_ = {};
    state_ = LinkState::waiting;
  }
  if (state_ == LinkState::waiting && now >= due_) {
    state_ = LinkState::opening;
    send(Call::Kind::open);
  }
  if (usable()) return std::min(due_, tick_switching());

  if (outage() >= kGrace && !std::exchange(absent_, true)) context_.nodes.note_change();
  Instant next = state_ == LinkState::waiting ? due_ : Instant::max();
  if (dialer_) next = dialer_->due();
  return std::min(next, absent_ ? Instant::max() : down_since_ + kGrace);
}

void Node::on_opened(const Reply& reply) {
  if (!reply.ok()) return fail(reply.problem);
  if (reply.facts.incarnation != facts_.incarnation) chooser_.on_node_changed();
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

  // Where TCP was in use, it comes back first: a switch to RDMA keeps nothing waiting.
  const bool tcp_will_do = has_tcp() && !chooser_.tcp_is_unreachable(context_.now);
  const bool tcp_first = kind_ == Kind::tcp || context_.now < chooser_.rdma_due();
  if (!(tcp_will_do && tcp_first) && may_have_rdma()) {
    dial(Kind::rdma);
  } else if (has_tcp()) {
    dial(Kind::tcp);
  } else {
    return fail(fmt::format("no RDMA ({}) and no TCP ({})", chooser_.why_not_rdma(),
                            context_.drivers.why_not(Kind::tcp)));
  }
  state_ = LinkState::connecting;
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

bool Node::may_have_rdma() {
  std::string cause =
      report_.rdma_port == 0 ? "the node offers no RDMA" : context_.drivers.why_not(Kind::rdma);
  if (cause.empty()) return true;
  chooser_.on_rdma_absent(std::move(cause), context_.now);
  return false;
}

void Node::dial(Kind kind) {
  // No later daemon may use this epoch again.
  ++record_.epoch;
  order_stores();
  const transport::Endpoint endpoint{
      .host = facts_.data_address.empty() ? HostPort::parse(address_).host : facts_.data_address,
      .port = kind == Kind::rdma ? report_.rdma_port : facts_.tcp_port,
      .session = record_.session,
      .secret = facts_.link_secret,
      .epoch = record_.epoch};
  const bool can_fall_back = kind == Kind::rdma && has_tcp();
  dialer_.emplace(context_.slabs, make_call(Call::Kind::key), kind,
                  context_.drivers.get(kind)->connect(endpoint),
                  context_.now + (can_fall_back ? 4s : 10s));
}

void Node::tick_connecting() {
  if (dialer_->advance(context_.control, context_.now)) return come_up();
  const std::string cause = dialer_->failure();
  if (cause.empty()) return;
  if (dialer_->kind() == Kind::tcp) {
    chooser_.on_tcp_unreachable(context_.now);
    return fail(cause);
  }
  chooser_.on_rdma_failed(cause, context_.now);
  has_tcp() ? dial(Kind::tcp) : fail(cause);
}

void Node::on_key(const Reply& reply) {
  // If the slab's release overtook the call, the call has leased the slab anew.
  if (!copy_for_key(context_.slabs, reply.call)) release(reply.call.slab_ids.front());
  if (dialer_) dialer_->on_key(reply);
}

void Node::use_dialled_link() {
  kind_ = dialer_->kind();
  link_ = dialer_->take_link();
  dialer_.reset();
  if (kind_ == Kind::tcp) return chooser_.on_tcp_up();
  chooser_.on_rdma_up(context_.now);
  link_->limit_requests(report_.requests_granted);
}

void Node::come_up() {
  use_dialled_link();
  if (kind_ == Kind::rdma) {
    log::info("node {}: connected over RDMA", address_);
  } else if (context_.options.transport == TransportChoice::tcp) {
    log::info("node {}: connected over TCP", address_);
  } else {
    log::info("node {}: connected over TCP, not RDMA: {}", address_, chooser_.why_not_rdma());
  }
  if (report_.capacity < context_.slabs.slab_size()) {
    log::warning("node {} is too small to use: give it a --capacity of at least {}", address_,
                 format_size(context_.slabs.slab_size()));
  }
  state_ = LinkState::up;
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
    if (kind_ == Kind::rdma) chooser_.on_rdma_failed(problem_, now);
    down_since_ = now;
    ++counters_.link_failures;
    context_.nodes.remove_usable();
    context_.nodes.note_change();
  }
  dialer_.reset();
  if (link_) link_->abandon(problem_);
  if (retiring_) retiring_->link->abandon(problem_);
  // Each must get a reply, though it will count for nothing.
  repeat_leases(false);
  state_ = LinkState::closing;
  attempt_ = context_.nodes.next_attempt();
  due_ = now + backoff_;
  backoff_ = std::clamp<Duration>(backoff_ * 2, 20ms, 1s);
}

}  // namespace far::store
