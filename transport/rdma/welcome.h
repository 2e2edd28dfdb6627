#pragma once

#include "proto/tcp_frames.h"

namespace far::transport::rdma {

/// The private data with which a node accepts a connection.
struct Welcome {
  frames::Reply reply;
  /// A page of the session's own, for the host to try the path on. A greeting is too short to show
  /// unequal MTUs, and a page fills a packet of the largest.
  std::uint64_t trial_address = 0;
  std::uint64_t trial_key = 0;
};

}  // namespace far::transport::rdma
