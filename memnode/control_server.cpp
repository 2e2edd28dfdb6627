#include "memnode/control_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <random>

#include "base/machine.h"
#include "base/text.h"
#include "base/tls_identity.h"
#include "memnode/callers.h"
#include "memnode/region_service.h"
#include "proto/grpc_log.h"
#include "proto/node.grpc.pb.h"

namespace far::memnode {
namespace {

constexpr int kMostThreads = 256;
constexpr Bytes kLargestMessage = mib(4);
/// Names the pages of a walk of 3 GiB.
constexpr Bytes kLargestWithOffload = mib(32);
constexpr Bytes kMostBuffered = mib(256);
constexpr int kHandshakeMs = 10'000;
/// Hosts call every second.
constexpr int kIdleMs = 60'000;
constexpr unsigned kReloadSeconds = 1;
constexpr auto kShutdownGrace = std::chrono::milliseconds(100);

std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::filesystem::path& tls) {
  namespace tls_api = grpc::experimental;
  if (tls.empty()) return grpc::InsecureServerCredentials();
  tls_api::TlsServerCredentialsOptions options(
      std::make_shared<tls_api::FileWatcherCertificateProvider>(
          tls / TlsIdentity::kKeyFile, tls / TlsIdentity::kCertificateFile,
          tls / TlsIdentity::kAuthorityFile, kReloadSeconds));
  options.watch_identity_key_cert_pairs();
  options.watch_root_certs();
  options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  return tls_api::TlsServerCredentials(options);
}

Credentials credentials_of(const grpc::ServerContext& context, const v1::Session& session,
                           bool with_tls) {
  Credentials credentials{
      .session = session.id(), .host = host_of(context, with_tls), .host_is_proven = with_tls};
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
  /// gRPC fills `port` in before it serves.
  NodeService(std::string host, const int& port, NodeFacts facts, bool with_tls, LeaseTable& leases,
              RegionTable& regions, Offloader& offloader)
      : host_(std::move(host)),
        port_(port),
        facts_(std::move(facts)),
        with_tls_(with_tls),
        leases_(leases),
        regions_(regions),
        offloader_(offloader) {}

  grpc::Status Open(grpc::ServerContext* context, const v1::OpenRequest* request,
                    v1::OpenReply* reply) override {
    return answer(
        *context, request->session(), *reply->mutable_state(), [&](const Credentials& caller) {
          const auto [held, challenge] = leases_.open(caller, request->host_name());
          leases_.cut_off_below(caller, request->least_epoch());
          reply->mutable_slab_ids()->Add(held.begin(), held.end());
          reply->set_challenge(challenge);
          reply->set_incarnation(incarnation_);
          reply->set_zone(facts_.zone);
          reply->set_pool(facts_.pool);
          reply->set_file_backed(facts_.file_backed);
          reply->set_lease_seconds(static_cast<std::uint32_t>(facts_.lease.count()));
          reply->set_data_address(facts_.data_address);
          reply->set_offload_runners(offloader_.runners());
          reply->set_tcp_port(facts_.tcp_port);
          reply->set_rdma_port(leases_.offer_to(caller.session).rdma_port);
          if (!HostPort{address_of(*context)}.is_loopback()) return;
          reply->set_boot_id(boot_id_);
          reply->set_listen_address(HostPort{host_, static_cast<std::uint16_t>(port_)}.text());
        });
  }

  grpc::Status Renew(grpc::ServerContext* context, const v1::RenewRequest* request,
                     v1::NodeState* reply) override {
    return answer(*context, request->session(), *reply, [&](const Credentials& caller) {
      leases_.renew(caller, request->requests_wanted());
    });
  }

  grpc::Status Lease(grpc::ServerContext* context, const v1::LeaseRequest* request,
                     v1::Slab* reply) override {
    return answer(*context, request->session(), *reply->mutable_state(),
                  [&](const Credentials& caller) {
                    fill(*reply, leases_.lease(caller, request->slab_id(),
                                               Bytes{request->size_bytes()}, request->rdma()));
                  });
  }

  grpc::Status Borrow(grpc::ServerContext* context, const v1::BorrowRequest* request,
                      v1::Slab* reply) override {
    return answer(*context, request->session(), *reply->mutable_state(),
                  [&](const Credentials& caller) { fill(*reply, lend(caller, *request)); });
  }

  grpc::Status Run(grpc::ServerContext* context, const v1::RunRequest* request,
                   v1::RunReply* reply) override {
    v1::NodeState unused;
    return answer(*context, request->session(), unused, [&](const Credentials& caller) {
      reply->set_outcomes(
          offloader_.run(caller, *request, [&] { return !context->IsCancelled(); }));
    });
  }

  grpc::Status Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                       v1::NodeState* reply) override {
    return answer(*context, request->session(), *reply, [&](const Credentials& caller) {
      const std::vector<std::uint64_t> slabs(request->slab_ids().begin(),
                                             request->slab_ids().end());
      leases_.release(caller, slabs);
    });
  }

  grpc::Status Close(grpc::ServerContext* context, const v1::CloseRequest* request,
                     v1::NodeState* reply) override {
    return answer(*context, request->session(), *reply,
                  [&](const Credentials& caller) { leases_.close(caller); });
  }

 private:
  static void fill(v1::Slab& reply, const transport::SlabKey& key) {
    reply.set_id(key.id);
    reply.set_rdma_address(key.address);
    reply.set_rdma_key(key.remote_key);
  }

  transport::SlabKey lend(const Credentials& caller, const v1::BorrowRequest& request) {
    const Pages first{request.first_page()};
    const auto part = static_cast<std::uint32_t>(first.count / shared::kPartPages.count);
    if (request.check() && !regions_.check(caller.host, request.region(), part)) {
      throw Refusal(Refusal::Cause::absent, "its copy of that part is damaged");
    }
    return leases_.lend(caller, request.slab_id(),
                        regions_.pages_for(caller.host, shared::from_message(request.asker()),
                                           request.region(), first, Pages{request.pages()}),
                        request.rdma());
  }

  /// Does `work`, then reports the state that it left.
  template <typename Work>
  grpc::Status answer(grpc::ServerContext& context, const v1::Session& session,
                      v1::NodeState& reply, Work work) {
    try {
      work(credentials_of(context, session, with_tls_));
    } catch (const Refusal& refusal) {
      return refuse(context, refusal);
    }
    const LeaseTable::Offer offer = leases_.offer_to(session.id());
    reply.set_capacity_bytes(offer.capacity.count);
    reply.set_free_bytes(offer.free.count);
    reply.set_draining(offer.draining);
    reply.set_host_limited(offer.host_limited);
    reply.set_requests_granted(offer.requests_granted);
    reply.set_rdma_port(offer.rdma_port);
    reply.set_regions_version(regions_.version());
    reply.set_region_bytes(leases_.state().allotted.count);
    return grpc::Status::OK;
  }

  std::uint64_t incarnation_ = random_incarnation();
  std::string boot_id_ = machine::boot_id();
  std::string host_;
  const int& port_;
  NodeFacts facts_;
  bool with_tls_;
  LeaseTable& leases_;
  RegionTable& regions_;
  Offloader& offloader_;
};

}  // namespace

struct ControlServer::Parts {
  Parts(const std::string& host, const NodeFacts& facts, bool with_tls, LeaseTable& leases,
        RegionTable& regions, Offloader& offloader)
      : service(host, port, facts, with_tls, leases, regions, offloader),
        region_service(make_region_service(with_tls, leases, regions)) {}

  int port = 0;
  NodeService service;
  std::unique_ptr<grpc::Service> region_service;
  std::unique_ptr<grpc::Server> server;
};

ControlServer::ControlServer(const HostPort& address, const std::filesystem::path& tls,
                             const NodeFacts& facts, LeaseTable& leases, RegionTable& regions,
                             Offloader& offloader)
    : parts_(
          std::make_unique<Parts>(address.host, facts, !tls.empty(), leases, regions, offloader)) {
  capture_grpc_log();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  builder.SetResourceQuota(
      grpc::ResourceQuota().SetMaxThreads(kMostThreads).Resize(kMostBuffered.count));
  builder.SetMaxReceiveMessageSize(
      static_cast<int>((offloader.runners() > 0 ? kLargestWithOffload : kLargestMessage).count));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMs);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMs);
  // By default a second node would share the port, and take some of this one's hosts.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddListeningPort(address.text(), server_credentials(tls), &parts_->port);
  builder.RegisterService(&parts_->service);
  builder.RegisterService(parts_->region_service.get());
  parts_->server = builder.BuildAndStart();
  if (!parts_->server) {
    throw Error("cannot listen on {}: the port is taken or needs privilege; choose another",
                address.text());
  }
  parts_->server->GetHealthCheckService()->SetServingStatus(v1::Node::service_full_name(), true);
}

ControlServer::~ControlServer() {
  parts_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

std::uint16_t ControlServer::port() const { return static_cast<std::uint16_t>(parts_->port); }

void ControlServer::report_draining() {
  parts_->server->GetHealthCheckService()->SetServingStatus(false);
}

}  // namespace far::memnode
