#include "client/offload/node_runs.h"

#include "base/log.h"
#include "base/text.h"
#include "proto/node_channel.h"

namespace far::offload {

std::shared_ptr<v1::Node::Stub> NodeRuns::stub_for(const OffloadSite& site) {
  constexpr std::size_t kMostChannels = 1024;
  const std::scoped_lock lock(mutex_);
  if (stubs_.size() > kMostChannels) stubs_.clear();
  std::shared_ptr<v1::Node::Stub>& stub = stubs_[{site.address, site.uses_tls}];
  if (stub) return stub;
  std::optional<TlsIdentity> identity;
  if (site.uses_tls) identity = TlsIdentity::load(tls_, TlsIdentity::Role::host);
  return stub = v1::Node::NewStub(open_node_channel(target_of(site.address), identity));
}

std::string NodeRuns::run(const OffloadSite& site, const v1::RunRequest& request, Duration limit) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + limit);
  v1::RunReply reply;
  const grpc::Status status = stub_for(site)->Run(&context, request, &reply);
  if (status.ok()) return std::move(*reply.mutable_outcomes());

  const std::string cause = printable(explain_node_failure(status, site.uses_tls));
  const std::scoped_lock lock(mutex_);
  // A new channel has no backoff, and any renewed certificate.
  if (status.error_code() == grpc::UNAVAILABLE) stubs_.erase({site.address, site.uses_tls});
  if (Clock::now() >= next_line_) {
    next_line_ = Clock::now() + std::chrono::seconds(1);
    log::info("node {} did not finish a loop, so its program runs it: {}", site.address, cause);
  }
  throw Error("{}", cause);
}

}  // namespace far::offload
