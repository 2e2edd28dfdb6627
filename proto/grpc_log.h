#pragma once

namespace far {

/// Makes gRPC's own lines debug lines of our log. It would print each failed handshake, which the
/// programs explain once themselves. Call it before using gRPC, as often as you like.
void capture_grpc_log();

}  // namespace far
