#pragma once

#include "client/api/control.h"
#include "proto/daemon.pb.h"

/// Kept cores, to and from the API's messages.
namespace far::api {

/// Throws Refusal.
CoreKey key_of(const v1::CoreRequest& request);
v1::CoreList to_message(const std::vector<LocatedCore>& cores);
v1::CoreMove to_message(const shim::LastMove& move);
v1::CoreChunk to_message(const CoreChunk& chunk);

}  // namespace far::api
