#include "memnode/callers.h"

#include <grpc/grpc_security_constants.h>

#include "base/error.h"
#include "base/text.h"
#include "proto/node_channel.h"

namespace far::memnode {
namespace {

grpc::StatusCode code_of(Refusal::Cause cause) {
  switch (cause) {
    case Refusal::Cause::malformed:
      return grpc::INVALID_ARGUMENT;
    case Refusal::Cause::unknown_session:
      return grpc::NOT_FOUND;
    case Refusal::Cause::not_allowed:
      return grpc::PERMISSION_DENIED;
    case Refusal::Cause::no_room:
      return grpc::RESOURCE_EXHAUSTED;
    case Refusal::Cause::no_rdma:
      return grpc::FAILED_PRECONDITION;
    case Refusal::Cause::absent:
      return grpc::OUT_OF_RANGE;
    case Refusal::Cause::taken:
      return grpc::ALREADY_EXISTS;
    case Refusal::Cause::failed:
      return grpc::ABORTED;
  }
  return grpc::INTERNAL;
}

std::string certified_name(const grpc::ServerContext& context) {
  const auto names = context.auth_context()->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
  if (names.size() != 1 || names.front().empty()) {
    throw Refusal(Refusal::Cause::not_allowed, "a host's certificate needs a common name");
  }
  return lower_case({names.front().data(), names.front().size()});
}

}  // namespace

// gRPC writes a peer as "ipv4:10.0.0.1:7000" or "ipv6:%5B::1%5D:7000".
std::string address_of(const grpc::ServerContext& context) {
  std::string peer = context.peer();
  peer = peer.substr(0, peer.rfind(':')).substr(peer.find(':') + 1);
  for (const std::string_view part : {"%5B", "%5D", "[", "]"}) {
    if (const std::size_t at = peer.find(part); at != std::string::npos)
      peer.erase(at, part.size());
  }
  constexpr std::string_view kMapped = "::ffff:";
  return peer.starts_with(kMapped) ? peer.substr(kMapped.size()) : peer;
}

std::string host_of(const grpc::ServerContext& context, bool with_tls) {
  return with_tls ? certified_name(context) : address_of(context);
}

grpc::Status refuse(grpc::ServerContext& context, const Refusal& refusal) {
  context.AddTrailingMetadata(kRefusalTrailer, "1");
  return {code_of(refusal.cause()), refusal.what()};
}

}  // namespace far::memnode
