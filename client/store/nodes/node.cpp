#include "client/store/nodes/node.h"

#include <bit>

#include "base/log.h"
#include "base/text.h"

// What a node is and does while it is up. node_connection.cpp gets it there.
namespace far::store {

using namespace std::chrono_literals;

Node::Node(NodeContext& context, NodeIndex index, NodeRecord& record)
    : context_(context),
      index_(index),
      record_(record),
      address_(record.address.data()),
      attempt_(context.nodes.next_attempt()),
      due_(context.now),
      down_since_(context.now) {}

Candidate Node::candidate() const {
  const Bytes asked = context_.slabs.slab_size() * leases_in_flight_;
  return {.node = index_,
          .identity = facts_.incarnation,
          .zone = facts_.zone,
          .free = report_.free.beyond(asked),
          .file_backed = facts_.file_backed};
}

NodeStatus Node::status() const {
  NodeStatus status = counters_;
  status.address = address_;
  status.name = name;
  status.zone = facts_.zone;
  if (known()) status.pool = facts_.pool;
  if (kind_) status.transport = kind_ == transport::Kind::rdma ? "rdma" : "tcp";
  if (usable()) {
    status.health = late() || mute_ ? NodeHealth::suspect : NodeHealth::up;
  } else {
    status.health = untried() ? NodeHealth::connecting : NodeHealth::down;
  }
  status.problem = problem_;
  if (!has_room()) status.why_no_room = why_no_room();
  status.file_backed = facts_.file_backed;
  status.tls = context_.options.uses_tls(address_);
  status.capacity = report_.capacity;
  status.free = report_.free;
  status.identity = facts_.incarnation;
  status.is_common = pool_ == Pool::common;
  status.drained_here = drained_here();
  status.regions_version = report_.regions_version;
  return status;
}

OffloadSite Node::offload_site() const {
  return {.address = address_,
          .uses_tls = context_.options.uses_tls(address_),
          .identity = facts_.incarnation,
          .runners = mute_ || late() ? 0 : facts_.offload_runners,
          .session = record_.session,
          .secret = record_.secret};
}

bool Node::draining() const { return report_.draining || foreign() || drained_here(); }

bool Node::needs_seals() const {
  const Encryption wanted = context_.options.encryption;
  if (wanted != Encryption::automatic) return wanted == Encryption::always;
  return !facts_.on_this_machine || facts_.file_backed;
}

bool Node::responsive() const { return usable() && !mute_ && !draining() && !name.empty(); }

bool Node::has_room() const {
  return responsive() && !refused_ && candidate().free >= context_.slabs.slab_size();
}

std::string Node::why_no_room() const {
  if (!usable()) return untried() ? "has not answered yet" : "is down: " + problem_;
  if (pool_ != Pool::common) return fmt::format(R"(is in the pool "{}")", printable(facts_.pool));
  if (draining()) return "is draining";
  if (name.empty()) return "is no longer listed";
  if (mute_) return "does not answer";
  if (refused_) return "refuses: " + last_refusal_;
  return why_full(report_.host_limited);
}

bool Node::submit(RequestTag request_tag, std::span<const transport::Extent> extents) {
  if (!usable()) return false;
  request_tag.node = index_;
  Bytes size;
  for (const transport::Extent& extent : extents) size += to_bytes(extent.size);
  const auto tag = std::bit_cast<std::uint64_t>(request_tag);
  return on_submitted(request_tag, link_->submit(request_tag.operation, extents, tag), size);
}

bool Node::submit(RequestTag request_tag, const transport::LineList& list) {
  if (!usable()) return false;
  request_tag.node = index_;
  const auto tag = std::bit_cast<std::uint64_t>(request_tag);
  return on_submitted(request_tag, link_->submit_lines(request_tag.operation, list, tag),
                      (list.size + PageStore::kLineTag) * list.lines.size());
}

bool Node::on_submitted(RequestTag request_tag, bool taken, Bytes size) {
  if (!taken) {
    fail(link_->failure());
    return false;
  }
  watchdog_.on_submit(request_tag);
  (request_tag.operation == transport::Operation::write ? counters_.written : counters_.read) +=
      size;
  return true;
}

void Node::on_completion(RequestTag request_tag, transport::Kind over, Status status) {
  const bool is_old = retiring_ && over != kind_;
  (is_old ? retiring_->watchdog : watchdog_).on_completion(request_tag);
  if (!status.ok() && usable()) fail((is_old ? retiring_->link : link_)->failure());
}

Call Node::make_call(Call::Kind kind) const {
  return {.kind = kind,
          .address = address_,
          .node = index_,
          .attempt = attempt_,
          .session = record_.session,
          .secret = record_.secret,
          .slab_size = context_.slabs.slab_size(),
          .rdma = kind == Call::Kind::key || kind_ == transport::Kind::rdma,
          .epoch = kind == Call::Kind::open ? record_.epoch + 1 : record_.epoch};
}

void Node::send(Call::Kind kind, std::vector<std::uint64_t> slab_ids) {
  Call call = make_call(kind);
  call.slab_ids = std::move(slab_ids);
  if (call.rdma && kind == Call::Kind::renew) call.requests_wanted = link_->take_most_requests();
  context_.control.send(std::move(call));
}

void Node::lease(std::uint64_t slab_id) {
  ++leases_in_flight_;
  send(Call::Kind::lease, {slab_id});
}

void Node::borrow(const Slab& slab, std::uint64_t slab_id, bool check) {
  ++loans_in_flight_;
  Call call = make_call(Call::Kind::borrow);
  call.slab_ids = {slab_id};
  call.slab = slab.index;
  call.origin = slab.record->origin;
  call.check = check;
  context_.control.send(std::move(call));
}

void Node::send_releases() {
  if (usable() && !mute_ && !unwanted_.empty()) {
    send(Call::Kind::release, std::exchange(unwanted_, {}));
  }
}

void Node::set_drained(bool drained) {
  record_.drained = drained ? facts_.incarnation : 0;
  // A region may have come since the last report.
  report_.has_regions = true;
  if (usable()) due_ = context_.now;
  context_.nodes.note_change();
}

void Node::close() {
  dialer_.reset();
  retiring_.reset();
  link_.reset();
  if (known()) send(Call::Kind::close);
}

void Node::take_report(const NodeReport& report) {
  if (report.draining != report_.draining) {
    if (report.draining) log::info("node {} asks to be drained", address_);
    context_.nodes.note_change();
  }
  const Bytes slab = context_.slabs.slab_size();
  const auto at_limit = [&](const NodeReport& of) { return of.host_limited && of.free < slab; };
  if (at_limit(report) && !at_limit(report_)) {
    log::warning("node {} will not lend this host another {}; raise the node's --host-limit",
                 address_, format_size(slab));
  }
  if (report.rdma_port != report_.rdma_port) chooser_.on_node_changed();
  report_ = report;
  if (link_) link_->limit_requests(kind_ == transport::Kind::rdma ? report.requests_granted : 0);
}

bool Node::on_reply(const Reply& reply) {
  if (reply.call.kind == Call::Kind::key) {
    on_key(reply);
  } else if (reply.call.attempt != attempt_) {
    return true;
  } else if (state_ == LinkState::opening) {
    on_opened(reply);
  } else if (reply.outcome == Reply::Outcome::no_rdma && lease_over_tcp(reply)) {
    return false;
  } else {
    take_answer(reply);
  }
  return true;
}

void Node::take_answer(const Reply& reply) {
  const Call& call = reply.call;
  if (call.kind == Call::Kind::renew) renewing_ = false;
  switch (reply.outcome) {
    case Reply::Outcome::ok:
      take_report(reply.report);
      mute_ = false;
      if (call.kind != Call::Kind::lease && call.kind != Call::Kind::borrow) refused_ = false;
      break;
    case Reply::Outcome::no_session:
      fail("it no longer knows this host's session");
      break;
    case Reply::Outcome::refused:
    case Reply::Outcome::no_rdma:
      refused_ = refused_ || call.kind != Call::Kind::borrow;
      if (std::exchange(last_refusal_, reply.problem) != reply.problem) {
        log::info("node {} refuses: {}", address_, reply.problem);
      }
      break;
    case Reply::Outcome::unanswered:
      mute_ = true;
      if (call.kind == Call::Kind::release) {
        unwanted_.insert(unwanted_.end(), call.slab_ids.begin(), call.slab_ids.end());
      }
      break;
  }
}

void Node::tick_up() {
  const Instant now = context_.now;
  if (link_->state() != transport::Link::State::up) return fail(link_->failure());

  // Giving a link up early only pays where a read can go elsewhere. The timeout doubles each
  // time, so that a node that is merely slow gets its work done in the end.
  const bool can_fail_over = context_.options.replicas != 1 && context_.nodes.usable() > 1;
  const Duration timeout = can_fail_over ? 750ms : 10s;
  const Duration late_for =
      std::max(watchdog_.check(now), retiring_ ? retiring_->watchdog.check(now) : Duration{});
  if (late_for >= timeout * (1U << timeouts_) || late_for >= context_.options.outage_limit) {
    timeouts_ = std::min(timeouts_ + 1, 5U);
    fail("it has stopped answering");
    down_since_ -= late_for;
    return;
  }
  if (!late() && now - up_since_ > 10s) timeouts_ = 0;

  if (now >= due_) {
    // Renewals also bring news of free space and of a wish to be drained.
    due_ = now + std::clamp<Duration>(facts_.lease / 4, 100ms, 1s);
    if (!std::exchange(renewing_, true)) send(Call::Kind::renew);
  }
}

}  // namespace far::store
