#include "cli/control/node_probe.h"

#include <grpcpp/create_channel.h>

#include "base/error.h"
#include "proto/node.grpc.pb.h"

namespace far::cli {

Duration measure_round_trip(const std::string& address) {
  constexpr int kCalls = 8;
  constexpr std::chrono::seconds kPatience{3};
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  v1::Node::Stub node(grpc::CreateCustomChannel("dns:///" + address,
                                                grpc::InsecureChannelCredentials(), arguments));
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
    if (status.error_code() != grpc::INVALID_ARGUMENT) throw Error("{}", status.error_message());
    shortest = std::min(shortest, Clock::now() - start);
  }
  return shortest;
}

}  // namespace far::cli
