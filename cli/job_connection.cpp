#include "cli/job_connection.h"

#include <thread>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"

namespace far::cli {
namespace {

constexpr int kPatienceSeconds = 20;
constexpr Duration kRetryPeriod = std::chrono::milliseconds(100);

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
  return receive<Answer>();
}

template <typename Answer>
std::unique_ptr<Answer> JobConnection::receive() const {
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

void JobConnection::reserve(Bytes size) {
  const shim::Reserve request{.size = size};
  Bytes least{UINT64_MAX};
  for (Instant moved = Clock::now();; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    const Bytes missing = ask<shim::Reserved>(request)->missing;
    if (missing == Bytes{}) break;
    if (missing < least) {
      least = missing;
      moved = Clock::now();
    } else if (Clock::now() - moved > std::chrono::seconds(kPatienceSeconds)) {
      throw Error("cannot reserve {}: the nodes have leased nothing for {} s; see far status",
                  format_size(size), kPatienceSeconds);
    }
  }
  reserved_ = size;
}

/// A fard that is stopped with no process attached returns every lease.
void JobConnection::reserve_again() {
  try {
    reserve(reserved_);
  } catch (const Error& error) {
    log::warning("the job goes on without its reserve: {}", error.what());
  }
}

void JobConnection::tend() {
  // fard says nothing unasked, so anything but a Welcome is the end of the connection.
  if (socket_.valid() && process::wait_readable({fd().get()}, Duration{}) >= 0) {
    try {
      receive<shim::Welcome>();
      if (reserved_ > Bytes{}) reserve_again();
    } catch (const Error&) {
      socket_ = {};
      restarted_ = true;
    }
    awaits_welcome_ = false;
  }
  if (socket_.valid() || Clock::now() < next_attempt_) return;
  next_attempt_ = Clock::now() + kRetryPeriod;
  Result<UnixSocket> socket = connect(socket_path_);
  awaits_welcome_ = socket.ok() && socket->send(shim::encode(hello_)).ok();
  if (awaits_welcome_) socket_ = std::move(*socket);
}

std::optional<Duration> JobConnection::patience() const {
  return socket_.valid() ? std::nullopt : std::optional(kRetryPeriod);
}

std::unique_ptr<shim::Trace> JobConnection::ask_trace(const shim::AskTrace& request) const {
  return ask<shim::Trace>(request);
}

JobStats JobConnection::ask_stats() {
  tend();
  if (std::exchange(awaits_welcome_, false)) receive<shim::Welcome>();
  if (!socket_.valid()) open();
  if (std::exchange(restarted_, false)) {
    log::warning("fard restarted while the job ran, so its figures may be incomplete");
  }
  const auto stats = ask<shim::Stats>(shim::AskStats{});
  return {stats->processes, std::string(stats->json.view())};
}

}  // namespace far::cli
