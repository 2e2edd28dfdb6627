#pragma once

#include <memory>

#include "client/store/node_store.h"
#include "client/store/nodes/control_plane.h"

namespace far::store {

/// Calls real nodes, and resolves names, on threads of its own. Throws Error if the host's
/// certificate is of no use.
std::unique_ptr<ControlPlane> make_grpc_control(const StoreOptions& options);

}  // namespace far::store
