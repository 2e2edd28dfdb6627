#include "base/log.h"
#include "client/store/nodes/node.h"

// How a node changes between TCP and RDMA while it stays up. The new link is made ready beside the
// old one, which then finishes its requests, so no request fails and no copy misses a write.
namespace far::store {

using transport::Kind;

/// Returns when it is next due. Each renewal brings a tick too.
Instant Node::tick_switching() {
  const Instant now = context_.now;
  if (retiring_ && retiring_->watchdog.idle()) retiring_.reset();
  if (retiring_) return Instant::max();

  if (!dialer_ && !leases_to_repeat_.empty()) dial(Kind::tcp);
  // A lease that is under way may bring a key from the last RDMA link.
  if (!dialer_ && kind_ == Kind::tcp && now >= chooser_.rdma_due() && !leasing() &&
      may_have_rdma()) {
    dial(Kind::rdma);
  }
  if (!dialer_) return Instant::max();

  if (dialer_->advance(context_.control, now)) {
    // Or it may bring a slab with no key.
    if (dialer_->kind() == Kind::tcp || !leasing()) switch_links();
    return Instant::max();
  }
  const std::string cause = dialer_->failure();
  if (cause.empty()) return dialer_->due();
  dialer_.reset();
  if (kind_ == Kind::rdma) {
    log::warning("node {}: cannot switch to TCP: {}", address_, cause);
    chooser_.on_tcp_unreachable(now);
    repeat_leases(true);
  } else {
    if (cause != chooser_.why_not_rdma()) log::info("node {}: staying on TCP: {}", address_, cause);
    chooser_.on_rdma_failed(cause, now);
  }
  return Instant::max();
}

void Node::switch_links() {
  retiring_ = Retiring{std::move(link_), std::exchange(watchdog_, {})};
  use_dialled_link();
  if (kind_ == Kind::rdma) return log::info("node {}: switched to RDMA", address_);
  chooser_.on_rdma_failed(last_refusal_, context_.now);
  log::warning("node {}: switched to TCP, as the node says: {}", address_, last_refusal_);
  repeat_leases(false);
}

/// Returns false if the refusal stands.
bool Node::lease_over_tcp(const Reply& refusal) {
  if (!has_tcp() || chooser_.tcp_is_unreachable(context_.now)) return false;
  last_refusal_ = refusal.problem;
  leases_to_repeat_.push_back(refusal.call);
  if (kind_ == Kind::tcp) repeat_leases(false);
  return true;
}

void Node::repeat_leases(bool rdma) {
  for (Call& call : std::exchange(leases_to_repeat_, {})) {
    call.rdma = rdma;
    context_.control.send(std::move(call));
  }
}

}  // namespace far::store
