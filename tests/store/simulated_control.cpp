#include <algorithm>

#include "tests/store/simulated_cluster.h"

namespace far::testing {
namespace {

using store::Call;
using store::Reply;

Reply failure(const Call& call, Reply::Outcome outcome, const char* problem) {
  return {.call = call, .outcome = outcome, .problem = problem};
}

void open_session(SimulatedNode& node, Reply& reply) {
  SimulatedNode::Session& session = node.sessions[reply.call.session];
  session.secret = reply.call.secret;
  for (auto& [kind, links] : session.links) {
    if (links.epoch < reply.call.epoch) links = {.epoch = reply.call.epoch};
  }
  for (const auto& [id, memory] : session.slabs) reply.held_slab_ids.push_back(id);
  reply.facts = {.incarnation = node.incarnation,
                 .zone = node.zone,
                 .file_backed = node.file_backed,
                 .lease = std::chrono::minutes(15),
                 .tcp_port = 1,
                 .pool = node.pool,
                 .on_this_machine = node.on_this_machine,
                 .link_secret = session.secret};
}

Reply answer(SimulatedNode& node, const Call& call) {
  if (!node.alive) return failure(call, Reply::Outcome::unanswered, "connection refused");
  Reply reply{.call = call};
  if (call.kind == Call::Kind::open) open_session(node, reply);
  if (!node.sessions.contains(call.session)) {
    return failure(call, Reply::Outcome::no_session, "no such session");
  }
  auto& slabs = node.sessions[call.session].slabs;
  auto& registered = node.sessions[call.session].registered;
  if (call.kind == Call::Kind::lease || call.kind == Call::Kind::key) {
    const std::uint64_t id = call.slab_ids.front();
    if (call.rdma && !registered.contains(id) &&
        call.slab_size * (registered.size() + 1) > node.lockable) {
      return failure(call, Reply::Outcome::no_rdma, "the locked-memory limit is reached");
    }
    if (!slabs.contains(id)) {
      if (node.draining || node.leased() + call.slab_size > node.capacity) {
        return failure(call, Reply::Outcome::refused, "no room");
      }
      slabs[id] = Mapping::anonymous(call.slab_size);
    }
    if (call.rdma) registered.insert(id);
    reply.key = {.id = id, .remote_key = call.rdma ? node.rdma_key_of(id) : 0};
  } else if (call.kind == Call::Kind::release) {
    for (const std::uint64_t id : call.slab_ids) {
      slabs.erase(id);
      registered.erase(id);
    }
  } else if (call.kind == Call::Kind::close) {
    node.sessions.erase(call.session);
  }
  reply.report = {node.capacity, node.capacity.beyond(node.leased()), node.draining};
  reply.report.rdma_port = node.rdma_port();
  reply.report.requests_granted = node.requests_granted;
  node.requests_wanted = std::max(node.requests_wanted, call.requests_wanted);
  return reply;
}

class SimulatedControl final : public store::ControlPlane {
 public:
  explicit SimulatedControl(SimulatedCluster& cluster) : cluster_(cluster) {}

  void send(Call call) override {
    ++inbox_->awaited;
    // The first of the answer and the timeout counts. Calls outlive the store that made them.
    const auto deliver = [&cluster = cluster_, inbox = inbox_,
                          done = std::make_shared<bool>(false)](const Reply& reply) {
      if (std::exchange(*done, true)) return;
      inbox->replies.push_back(reply);
      --inbox->awaited;
      cluster.wake();
    };
    SimulatedNode* node = cluster_.find(call.address);
    if (call.kind == Call::Kind::resolve) {
      cluster_.later([deliver, reply = resolve(call)] { deliver(reply); });
      return;
    }
    cluster_.later([=] { deliver(failure(call, Reply::Outcome::unanswered, "timed out")); },
                   kTimeout);
    if (node == nullptr) return;
    cluster_.at_node(*node, [&cluster = cluster_, node, call, deliver] {
      cluster.later([deliver, reply = answer(*node, call)] { deliver(reply); });
    });
  }

  bool has_replies() const override { return !inbox_->replies.empty(); }
  std::vector<Reply> take_replies() override { return std::exchange(inbox_->replies, {}); }
  int descriptor() const override { return -1; }

  void settle(Duration limit) override {
    const Instant end = cluster_.now() + limit;
    while (inbox_->awaited > 0 && cluster_.now() < end) cluster_.sleep_until(end);
  }

 private:
  struct Inbox {
    std::vector<Reply> replies;
    std::size_t awaited = 0;
  };

  Reply resolve(const Call& call) const {
    if (cluster_.find(call.address) != nullptr) return {.call = call, .addresses = {call.address}};
    const auto found = cluster_.dns.find(call.address);
    if (found == cluster_.dns.end())
      return failure(call, Reply::Outcome::unanswered, "no such name");
    return {.call = call, .addresses = found->second};
  }

  SimulatedCluster& cluster_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

}  // namespace

std::unique_ptr<store::ControlPlane> make_simulated_control(SimulatedCluster& cluster) {
  return std::make_unique<SimulatedControl>(cluster);
}

}  // namespace far::testing
