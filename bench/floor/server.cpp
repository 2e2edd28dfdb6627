#include "bench/floor/server.h"

#include <sys/wait.h>

#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/mapping.h"
#include "bench/kit/data.h"

namespace far::bench {
namespace {

/// With no length, it only sets where the server runs and how it waits.
struct Request {
  std::uint64_t offset = 0;
  std::uint32_t length = 0;
  std::uint16_t cpu = 0;
  Wait wait = Wait::sleep;
};

[[noreturn]] void serve(const Connection& connection, Bytes size) {
  const Mapping memory = Mapping::huge(size);
  generate({memory.as<std::uint64_t>(), size.count / sizeof(std::uint64_t)}, 0);
  Wait wait = Wait::sleep;
  Request request;
  while (connection.receive(std::as_writable_bytes(std::span(&request, 1)), wait)) {
    if (request.length == 0) {
      run_on(request.cpu);
      wait = request.wait;
    } else {
      connection.send(memory.bytes().subspan(request.offset, request.length));
    }
  }
  std::_Exit(0);
}

}  // namespace

Server::Server(std::pair<Connection, Connection> ends, Bytes size)
    : connection_(std::move(ends.first)), pid_(::fork()) {
  require(Status::of_call(pid_), "start the server");
  if (pid_ != 0) return;
  connection_.close();
  serve(ends.second, size);
}

Server::~Server() {
  connection_.close();
  ::waitpid(pid_, nullptr, 0);
}

void Server::follow(const Plan& plan) const {
  const Request request{.cpu = static_cast<std::uint16_t>(plan.server_cpu),
                        .wait = plan.for_request};
  connection_.send(std::as_bytes(std::span(&request, 1)));
  std::array<std::byte, 1> proof{};
  read({}, proof, Wait::sleep);
}

void Server::read(Bytes offset, std::span<std::byte> buffer, Wait wait) const {
  const Request request{offset.count, static_cast<std::uint32_t>(buffer.size())};
  connection_.send(std::as_bytes(std::span(&request, 1)));
  if (!connection_.receive(buffer, wait)) throw Error("the floor's server ended early");
}

}  // namespace far::bench
