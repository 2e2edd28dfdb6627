#include "transport/kinds.h"

namespace far::transport {

std::unique_ptr<Driver> make_driver(Kind kind) {
  return kind == Kind::rdma ? rdma::make_driver() : tcp::make_driver();
}

std::unique_ptr<Server> make_server(Kind kind, const ServerOptions& options) {
  return kind == Kind::rdma ? rdma::make_server(options) : tcp::make_server(options);
}

}  // namespace far::transport
