#pragma once

#include <optional>

#include "base/failure.h"
#include "base/tls_identity.h"
#include "proto/regions.grpc.pb.h"

namespace far::shared {

using Calls = v1::Regions::Stub;

/// Calls one node about its regions, and waits for the answer. Any thread may use it.
class NodeClient {
 public:
  template <typename Request, typename Reply>
  using Method = grpc::Status (Calls::*)(grpc::ClientContext*, const Request&, Reply*);

  /// `address` is numeric.
  NodeClient(std::string address, const std::optional<TlsIdentity>& identity);

  /// Throws Failure. The default is well below the time for which other nodes keep a draft.
  template <typename Request, typename Reply>
  Reply call(Method<Request, Reply> method, const Request& request,
             std::chrono::seconds timeout = std::chrono::seconds(5)) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    Reply reply;
    check(((*calls_).*method)(&context, request, &reply));
    return reply;
  }
  /// For a call that is made again, or made up for, if it fails.
  template <typename Request>
  bool attempt(Method<Request, v1::Done> method, const Request& request) const {
    try {
      call(method, request);
      return true;
    } catch (const Failure&) {
      return false;
    }
  }

 private:
  void check(const grpc::Status& status) const;

  std::string address_;
  bool with_tls_;
  std::unique_ptr<Calls> calls_;
};

v1::PartRequest part_request(const std::string& id, std::uint32_t part = 0);

}  // namespace far::shared
