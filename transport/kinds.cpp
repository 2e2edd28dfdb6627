#include "transport/kinds.h"

#include "base/error.h"

namespace far::transport {

std::unique_ptr<Driver> make_driver(Kind kind) {
  if (kind == Kind::rdma) throw Error("this build has no RDMA transport");
  return tcp::make_driver();
}

std::unique_ptr<Server> make_server(Kind kind, const ServerOptions& options) {
  if (kind == Kind::rdma) throw Error("this build has no RDMA transport");
  return tcp::make_server(options);
}

}  // namespace far::transport
