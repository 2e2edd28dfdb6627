#include "cli/control/node_probe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>
#include <set>

#include "base/error.h"
#include "policies/placement.h"
#include "proto/node.grpc.pb.h"
#include "proto/node_channel.h"

namespace far::cli {
namespace {

constexpr std::chrono::seconds kTimeout{3};
constexpr std::size_t kSecretSize = 16;

struct TimedContext : grpc::ClientContext {
  TimedContext() { set_deadline(std::chrono::system_clock::now() + kTimeout); }
};

grpc::Status visit(v1::Node::Stub node, v1::OpenReply& reply) {
  std::random_device source;
  v1::OpenRequest request;
  request.set_host_name("far doctor");
  v1::Session& session = *request.mutable_session();
  session.set_id(std::uniform_int_distribution<std::uint64_t>()(source));
  session.mutable_secret()->resize(kSecretSize);
  for (char& letter : *session.mutable_secret()) letter = static_cast<char>(source());

  TimedContext opening;
  grpc::Status status = node.Open(&opening, request, &reply);
  if (!status.ok()) return status;
  v1::CloseRequest farewell;
  *farewell.mutable_session() = session;
  v1::NodeState state;
  TimedContext closing;
  return node.Close(&closing, farewell, &state);
}

/// Why fard would work around the node, or nothing.
std::string why_unused(const grpc::Status& status, const v1::OpenReply& node,
                       const std::vector<std::string>& pools) {
  if (!status.ok()) return "refuses: " + status.error_message();
  if (!is_common_pool(pools, node.pool())) {
    return fmt::format(R"(is in the pool "{}")", node.pool());
  }
  return node.state().draining() ? "is draining" : "";
}

}  // namespace

Duration measure_round_trip(const std::string& address,
                            const std::optional<TlsIdentity>& identity) {
  constexpr int kCalls = 8;
  v1::Node::Stub node(open_node_channel("dns:///" + address, identity));
  Duration shortest = Duration::max();
  for (int call = 0; call < kCalls; ++call) {
    TimedContext context;
    v1::NodeState state;
    const Instant start = Clock::now();
    // A node refuses a call that names no session, which is answer enough.
    const grpc::Status status = node.Renew(&context, {}, &state);
    if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
      throw Error("no answer in {} s", kTimeout.count());
    }
    if (status.error_code() != grpc::INVALID_ARGUMENT) {
      throw Error("{}", explain_node_failure(status, identity.has_value()));
    }
    shortest = std::min(shortest, Clock::now() - start);
  }
  return shortest;
}

std::string why_no_room(const ControlOptions& options, const std::optional<TlsIdentity>& identity) {
  std::vector<std::string> reasons;
  std::set<std::uint64_t> used;
  std::set<std::uint64_t> with_room;
  for (const std::string& address : options.memnodes) {
    v1::OpenReply node;
    const grpc::Status status =
        visit(v1::Node::Stub(open_node_channel("dns:///" + address, identity)), node);
    std::string why = why_unused(status, node, options.pools);
    if (why.empty()) {
      used.insert(node.incarnation());
      if (node.state().free_bytes() >= kDefaultSlabSize.count) {
        with_room.insert(node.incarnation());
        continue;
      }
      why = why_full(node.state().host_limited());
    }
    reasons.push_back(fmt::format("{} {}", address, why));
  }
  const std::size_t wanted = options.replicas == kAutoReplicas ? 2 : options.replicas;
  const std::size_t needed = std::clamp<std::size_t>(used.size(), 1, wanted);
  if (with_room.size() >= needed) return {};
  const std::string all = fmt::format("{}", fmt::join(reasons, "; "));
  return with_room.empty() ? all
                           : fmt::format("each page needs {} nodes with room, and {}", needed, all);
}

}  // namespace far::cli
