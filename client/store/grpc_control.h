#pragma once

#include <memory>

#include "client/store/control_plane.h"

namespace far::store {

/// Calls real nodes, and resolves names, on threads of its own.
std::unique_ptr<ControlPlane> make_grpc_control();

}  // namespace far::store
