#include "cli/job_connection.h"

#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"

namespace far::cli {
namespace {

constexpr int kPatienceSeconds = 20;

}  // namespace

Result<UnixSocket> JobConnection::connect(const std::string& socket_path) {
  return UnixSocket::connect(socket_path, kPatienceSeconds);
}

JobConnection::JobConnection(std::string socket_path, const shim::Hello& hello)
    : socket_path_(std::move(socket_path)), hello_(hello) {
  open();
}

template <typename Answer, typename Request>
std::unique_ptr<Answer> JobConnection::ask(const Request& request) const {
  require(socket_.send(shim::encode(request)), "write to fard at " + socket_path_);
  std::vector<std::byte> packet(shim::kLongestMessage);
  auto received = socket_.receive(packet);
  if (received.status().code == EAGAIN) {
    throw Error("fard at {} gave no answer in {} s; is it stopped?", socket_path_,
                kPatienceSeconds);
  }
  packet.resize(require(std::move(received), "read from fard at " + socket_path_).size);

  auto answer = std::make_unique<Answer>();
  if (shim::decode(packet, *answer)) return answer;
  if (shim::Refusal refusal; shim::decode(packet, refusal))
    throw Error("{}", refusal.reason.view());
  throw Error("fard at {} {}; see its log, and check that it is the same version as far",
              socket_path_, packet.empty() ? "closed the connection" : "gave an unknown answer");
}

void JobConnection::open() {
  socket_ = require(connect(socket_path_), "connect to fard at " + socket_path_);
  ask<shim::Welcome>(hello_);
}

JobStats JobConnection::ask_stats() {
  // fard says nothing unasked, so this is the end of the connection.
  if (process::wait_readable({fd().get()}, Duration{}) >= 0) {
    open();
    log::warning("fard restarted while the job ran, so its figures may be incomplete");
  }
  const auto stats = ask<shim::Stats>(shim::AskStats{});
  return {stats->processes, std::string(stats->json.view())};
}

}  // namespace far::cli
