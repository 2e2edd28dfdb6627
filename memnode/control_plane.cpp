#include "memnode/control_plane.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <random>

#include "base/log.h"
#include "proto/node.grpc.pb.h"

namespace far::memnode {
namespace {

constexpr int kMostThreads = 256;
constexpr auto kShutdownGrace = std::chrono::milliseconds(100);

grpc::StatusCode code_for(Refusal::Cause cause) {
  switch (cause) {
    case Refusal::Cause::malformed:
      return grpc::INVALID_ARGUMENT;
    case Refusal::Cause::unknown_session:
      return grpc::NOT_FOUND;
    case Refusal::Cause::wrong_secret:
      return grpc::PERMISSION_DENIED;
    case Refusal::Cause::no_room:
      return grpc::RESOURCE_EXHAUSTED;
    case Refusal::Cause::no_rdma:
      return grpc::FAILED_PRECONDITION;
  }
  return grpc::INTERNAL;
}

Credentials credentials_of(const v1::Session& session) {
  Credentials credentials{.session = session.id()};
  if (session.secret().size() != credentials.secret.size()) {
    throw Refusal(Refusal::Cause::malformed,
                  fmt::format("a session's secret is {} bytes", credentials.secret.size()));
  }
  std::ranges::copy(session.secret(), credentials.secret.begin());
  return credentials;
}

std::uint64_t random_incarnation() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

class NodeService final : public v1::Node::Service {
 public:
  NodeService(NodeFacts facts, Leases& leases) : facts_(std::move(facts)), leases_(leases) {}

  grpc::Status Open(grpc::ServerContext*, const v1::OpenRequest* request,
                    v1::OpenReply* reply) override {
    return answer(*reply->mutable_state(), [&] {
      const auto held = leases_.open(credentials_of(request->session()), request->host_name());
      reply->mutable_slab_ids()->Add(held.begin(), held.end());
      reply->set_incarnation(incarnation_);
      reply->set_zone(facts_.zone);
      reply->set_file_backed(facts_.file_backed);
      reply->set_lease_seconds(static_cast<std::uint32_t>(facts_.lease.count()));
      reply->set_tcp_port(facts_.tcp_port);
      reply->set_rdma_port(facts_.rdma_port);
    });
  }

  grpc::Status Renew(grpc::ServerContext*, const v1::RenewRequest* request,
                     v1::NodeState* reply) override {
    return answer(*reply, [&] { leases_.renew(credentials_of(request->session())); });
  }

  grpc::Status Lease(grpc::ServerContext*, const v1::LeaseRequest* request,
                     v1::Slab* reply) override {
    return answer(*reply->mutable_state(), [&] {
      const auto key = leases_.lease(credentials_of(request->session()), request->slab_id(),
                                     Bytes{request->size_bytes()}, request->rdma());
      reply->set_id(request->slab_id());
      reply->set_rdma_address(key.address);
      reply->set_rdma_key(key.remote_key);
    });
  }

  grpc::Status Release(grpc::ServerContext*, const v1::ReleaseRequest* request,
                       v1::NodeState* reply) override {
    return answer(*reply, [&] {
      const std::vector<std::uint64_t> slabs(request->slab_ids().begin(),
                                             request->slab_ids().end());
      leases_.release(credentials_of(request->session()), slabs);
    });
  }

  grpc::Status Close(grpc::ServerContext*, const v1::CloseRequest* request,
                     v1::NodeState* reply) override {
    return answer(*reply, [&] { leases_.close(credentials_of(request->session())); });
  }

 private:
  /// Does `work`, then reports the state that it left.
  template <typename Work>
  grpc::Status answer(v1::NodeState& reply, Work work) {
    try {
      work();
    } catch (const Refusal& refusal) {
      return {code_for(refusal.cause()), refusal.what()};
    }
    const Leases::State state = leases_.state();
    reply.set_capacity_bytes(state.capacity.count);
    reply.set_free_bytes((state.capacity - state.leased).count);
    reply.set_draining(state.draining);
    return grpc::Status::OK;
  }

  std::uint64_t incarnation_ = random_incarnation();
  NodeFacts facts_;
  Leases& leases_;
};

}  // namespace

struct ControlPlane::Parts {
  Parts(const NodeFacts& facts, Leases& leases) : service(facts, leases) {}

  NodeService service;
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

ControlPlane::ControlPlane(const HostPort& address, const NodeFacts& facts, Leases& leases)
    : parts_(std::make_unique<Parts>(facts, leases)) {
  gpr_set_log_function([](gpr_log_func_args* line) { log::debug("gRPC: {}", line->message); });
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMostThreads));
  // By default a second node would share the port, and take some of this one's hosts.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddListeningPort(address.text(), grpc::InsecureServerCredentials(), &parts_->port);
  builder.RegisterService(&parts_->service);
  parts_->server = builder.BuildAndStart();
  if (!parts_->server) {
    throw Error("cannot listen on {}: the port is taken or needs privilege; choose another",
                address.text());
  }
  parts_->server->GetHealthCheckService()->SetServingStatus(v1::Node::service_full_name(), true);
}

ControlPlane::~ControlPlane() {
  parts_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

std::uint16_t ControlPlane::port() const { return static_cast<std::uint16_t>(parts_->port); }

void ControlPlane::report_draining() {
  parts_->server->GetHealthCheckService()->SetServingStatus(false);
}

}  // namespace far::memnode
