#pragma once

#include <grpcpp/impl/service_type.h>

#include "memnode/region_table.h"

namespace far::memnode {

/// The service Regions of proto/regions.proto.
std::unique_ptr<grpc::Service> make_region_service(bool with_tls, const LeaseTable& leases,
                                                   RegionTable& regions);

}  // namespace far::memnode
