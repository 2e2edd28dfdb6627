#include "memnode/region_service.h"

#include "memnode/callers.h"
#include "proto/regions.grpc.pb.h"

namespace far::memnode {
namespace {

using Context = grpc::ServerContext;

class RegionService final : public v1::Regions::Service {
 public:
  RegionService(bool with_tls, const LeaseTable& leases, RegionTable& regions)
      : with_tls_(with_tls), leases_(leases), regions_(regions) {}

  grpc::Status List(Context* context, const v1::ListRequest* request, v1::Listing* reply) override {
    return answer(*context, [&](const std::string& host) {
      *reply = regions_.list(host, request->known_version());
    });
  }

  grpc::Status Stage(Context* context, const v1::StageRequest* request, v1::Done*) override {
    return answer(*context, [&](const std::string& host) { regions_.stage(host, *request); });
  }

  grpc::Status Write(Context* context, const v1::WriteRequest* request, v1::Done*) override {
    return answer(*context, [&](const std::string& host) { regions_.write(host, *request); });
  }

  grpc::Status Seal(Context* context, const v1::SignedManifest* request, v1::Done*) override {
    return answer(*context, [&](const std::string& host) { regions_.seal(host, *request); });
  }

  grpc::Status Abort(Context* context, const v1::PartRequest* request, v1::Done*) override {
    return answer(*context, [&](const std::string& host) {
      regions_.abort(host, request->id(), request->part());
    });
  }

  grpc::Status Read(Context* context, const v1::ReadRequest* request,
                    v1::ReadReply* reply) override {
    return answer(*context, [&](const std::string& host) {
      reply->set_content(regions_.read(host, *request));
    });
  }

  grpc::Status Check(Context* context, const v1::PartRequest* request, v1::Done*) override {
    return answer(*context, [&](const std::string& host) {
      regions_.check(host, request->id(), request->part());
    });
  }

  grpc::Status Retire(Context* context, const v1::PartRequest* request, v1::Done*) override {
    return answer(*context, [&](const std::string& host) {
      regions_.retire(host, request->id(), request->part());
    });
  }

  grpc::Status Drop(Context* context, const v1::PartRequest* request, v1::Done*) override {
    return answer(*context, [&](const std::string& host) {
      regions_.drop(host, request->id(), request->part());
    });
  }

  grpc::Status Remove(Context* context, const v1::RemoveRequest* request, v1::Done*) override {
    return answer(*context, [&](const std::string& host) { regions_.remove(host, *request); });
  }

  grpc::Status Vacate(Context* context, const v1::VacateRequest* request, v1::Done*) override {
    return answer(*context, [&](const std::string&) { regions_.set_vacating(!request->undo()); });
  }

 private:
  template <typename Work>
  grpc::Status answer(Context& context, Work work) {
    try {
      const std::string host = host_of(context, with_tls_);
      leases_.check_host(host);
      work(host);
      return grpc::Status::OK;
    } catch (const Refusal& refusal) {
      return refuse(context, refusal);
    }
  }

  bool with_tls_;
  const LeaseTable& leases_;
  RegionTable& regions_;
};

}  // namespace

std::unique_ptr<grpc::Service> make_region_service(bool with_tls, const LeaseTable& leases,
                                                   RegionTable& regions) {
  return std::make_unique<RegionService>(with_tls, leases, regions);
}

}  // namespace far::memnode
