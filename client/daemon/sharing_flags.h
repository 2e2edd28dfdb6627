#pragma once

#include "base/flags.h"
#include "client/store/node_store.h"

namespace far {

/// The flags for nodes that are shared with other hosts: TLS, encryption and pools.
void declare_sharing_flags(Flags& flags, StoreOptions& store);

}  // namespace far
