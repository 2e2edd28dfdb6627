#pragma once

#include <memory>

#include "transport/server.h"

namespace far::transport {

namespace tcp {
std::unique_ptr<Driver> make_driver();
std::unique_ptr<Server> make_server(const ServerOptions& options);
}  // namespace tcp

namespace rdma {
std::unique_ptr<Driver> make_driver();
std::unique_ptr<Server> make_server(const ServerOptions& options);
}  // namespace rdma

}  // namespace far::transport
