#pragma once

#include <grpcpp/server_context.h>

#include <string>

#include "memnode/refusal.h"

/// What the node's gRPC services have in common.
namespace far::memnode {

/// Numeric, with no port.
std::string address_of(const grpc::ServerContext& context);
/// As HostRules knows it. Throws Refusal.
std::string host_of(const grpc::ServerContext& context, bool with_tls);
grpc::Status refuse(grpc::ServerContext& context, const Refusal& refusal);

}  // namespace far::memnode
