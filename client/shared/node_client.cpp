#include "client/shared/node_client.h"

#include "base/text.h"
#include "proto/node_channel.h"

namespace far::shared {
namespace {

/// A node's manifests, and the lists of its parts.
constexpr Bytes kLargestListing = mib(160);

int errno_for(grpc::StatusCode code) {
  switch (code) {
    case grpc::ALREADY_EXISTS:
      return EEXIST;
    case grpc::PERMISSION_DENIED:
      return EACCES;
    case grpc::RESOURCE_EXHAUSTED:
      return ENOSPC;
    default:
      return EIO;
  }
}

}  // namespace

NodeClient::NodeClient(std::string address, const std::optional<TlsIdentity>& identity)
    : address_(std::move(address)),
      with_tls_(identity.has_value()),
      calls_(
          v1::Regions::NewStub(open_node_channel(target_of(address_), identity, kLargestListing))) {
}

void NodeClient::check(const grpc::Status& status) const {
  if (status.ok()) return;
  if (status.error_code() == grpc::UNIMPLEMENTED) {
    throw Failure(EIO, "node {} is too old for shared regions; upgrade it", address_);
  }
  throw Failure(errno_for(status.error_code()), "node {}: {}", address_,
                printable(explain_node_failure(status, with_tls_)));
}

v1::PartRequest part_request(const std::string& id, std::uint32_t part) {
  v1::PartRequest request;
  request.set_id(id);
  request.set_part(part);
  return request;
}

}  // namespace far::shared
