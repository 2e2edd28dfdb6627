#pragma once

#include "proto/tcp_frames.h"
#include "transport/link.h"

/// How a data connection shows that it has its session's secret, without sending it. All of it
/// fits the first message, since RDMA has room for nothing else before the device grants access.
namespace far::transport {

/// The secret of an Endpoint, from that of the session and the node's challenge for it.
Secret link_secret(const Secret& session_secret, std::uint64_t challenge);

/// Each is different, and is good on that kind of transport only.
frames::Hello make_hello(const Endpoint& endpoint, Kind kind, bool urgent);
bool is_proven(const frames::Hello& hello, const Secret& secret, Kind kind);

}  // namespace far::transport
