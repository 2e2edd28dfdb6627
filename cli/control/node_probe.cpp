#include "cli/control/node_probe.h"

#include "base/error.h"
#include "proto/node.grpc.pb.h"
#include "proto/node_channel.h"

namespace far::cli {

Duration measure_round_trip(const std::string& address,
                            const std::optional<TlsIdentity>& identity) {
  constexpr int kCalls = 8;
  constexpr std::chrono::seconds kPatience{3};
  v1::Node::Stub node(open_node_channel("dns:///" + address, identity));
  Duration shortest = Duration::max();
  for (int call = 0; call < kCalls; ++call) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kPatience);
    v1::NodeState state;
    const Instant start = Clock::now();
    // A node refuses a call that names no session, which is answer enough.
    const grpc::Status status = node.Renew(&context, {}, &state);
    if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
      throw Error("no answer in {} s", kPatience.count());
    }
    if (status.error_code() != grpc::INVALID_ARGUMENT) {
      throw Error("{}", explain_node_failure(status, identity.has_value()));
    }
    shortest = std::min(shortest, Clock::now() - start);
  }
  return shortest;
}

}  // namespace far::cli
