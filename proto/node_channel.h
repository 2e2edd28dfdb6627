#pragma once

#include <grpcpp/channel.h>

#include <memory>
#include <optional>
#include <string>

#include "base/tls_identity.h"
#include "base/units.h"

/// How a host reaches a node's control plane.
namespace far {

/// The trailer that tells a node's own refusals from those of an overloaded gRPC.
inline constexpr const char* kRefusalTrailer = "far-refusal";

/// The gRPC name of a numeric HOST:PORT.
inline std::string target_of(const std::string& address) {
  return (address.starts_with('[') ? "ipv6:" : "ipv4:") + address;
}

/// A connection of its own to `target`, a gRPC name. With an identity, only a node of the same
/// authority will do.
std::shared_ptr<grpc::Channel> open_node_channel(const std::string& target,
                                                 const std::optional<TlsIdentity>& identity,
                                                 Bytes largest_reply = mib(4));

/// The status's text. A failed handshake says little, so this adds what the cause may be.
std::string explain_node_failure(const grpc::Status& status, bool with_tls);

}  // namespace far
