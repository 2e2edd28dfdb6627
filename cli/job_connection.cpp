#include "cli/job_connection.h"

#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/process.h"
#include "proto/shim_cores.h"

namespace far::cli {
namespace {

constexpr int kTimeoutSeconds = 20;
constexpr Duration kRetryPeriod = std::chrono::milliseconds(100);

struct Refused : Error {
  using Error::Error;
};

}  // namespace

Result<UnixSocket> JobConnection::connect(const std::string& socket_path) {
  return UnixSocket::connect(socket_path, kTimeoutSeconds);
}

JobConnection::JobConnection(std::string socket_path, shim::Hello& hello)
    : socket_path_(std::move(socket_path)),
      hello_(hello),
      answer_limit_(std::chrono::seconds(kTimeoutSeconds)) {
  open();
}

template <typename Answer, typename Request>
std::unique_ptr<Answer> JobConnection::ask(const Request& request) const {
  require(socket_.send(shim::encode(request)), "write to fard at " + socket_path_);
  return receive<Answer>();
}

void JobConnection::await_answer() const {
  if (process::wait_readable({fd().get()}, answer_limit_) >= 0) return;
  throw Error("fard at {} gave no answer in {} s; is it stopped?", socket_path_,
              answer_limit_ / std::chrono::seconds(1));
}

template <typename Answer>
std::unique_ptr<Answer> JobConnection::receive() const {
  await_answer();
  std::vector<std::byte> packet(shim::kLongestMessage);
  packet.resize(require(socket_.receive(packet), "read from fard at " + socket_path_).size);

  auto answer = std::make_unique<Answer>();
  if (shim::decode(packet, *answer)) return answer;
  if (shim::Refusal refusal; shim::decode(packet, refusal))
    throw Refused("{}", refusal.reason.view());
  throw Error("fard at {} {}; see its log, and check that it is the same version as far",
              socket_path_, packet.empty() ? "closed the connection" : "gave an unknown answer");
}

void JobConnection::open() {
  socket_ = require(connect(socket_path_), "connect to fard at " + socket_path_);
  hello_.key = ask<shim::Welcome>(hello_)->key;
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
    } else if (Clock::now() - moved > std::chrono::seconds(kTimeoutSeconds)) {
      throw Error("cannot reserve {}: the nodes have leased nothing for {} s; see far status",
                  format_size(size), kTimeoutSeconds);
    }
  }
  reserved_ = size;
}

template <typename Request>
void JobConnection::post(const Request& request, Owed answer) {
  // A failure shows as the end of the connection.
  if (socket_.send(shim::encode(request)).ok()) owed_ = answer;
}

void JobConnection::take_answer() {
  switch (owed_) {
    case Owed::reserve:
      take_reserve();
      break;
    case Owed::health:
      health_ = *receive<shim::Health>();
      health_time_ = Clock::now();
      if (must_reserve_again_) return post(shim::Reserve{.size = reserved_}, Owed::reserve);
      break;
    // fard says nothing unasked, so with nothing owed this finds the end of the connection.
    case Owed::nothing:
    case Owed::welcome:
      receive<shim::Welcome>();
      must_reserve_again_ = reserved_ > Bytes{};
      break;
  }
  owed_ = Owed::nothing;
}

void JobConnection::take_reserve() {
  try {
    must_reserve_again_ = receive<shim::Reserved>()->missing > Bytes{};
  } catch (const Refused& refusal) {
    log::warning("the job goes on without its reserve: {}", refusal.what());
    must_reserve_again_ = false;
  }
}

void JobConnection::tend() {
  if (socket_.valid() && process::wait_readable({fd().get()}, Duration{}) >= 0) {
    try {
      take_answer();
    } catch (const Error&) {
      socket_ = {};
      owed_ = Owed::nothing;
      restarted_ = true;
    }
  }
  if (socket_.valid() || Clock::now() < next_attempt_) return;
  next_attempt_ = Clock::now() + kRetryPeriod;
  Result<UnixSocket> socket = connect(socket_path_);
  if (!socket.ok()) return;
  socket_ = std::move(*socket);
  post(hello_, Owed::welcome);
}

Duration JobConnection::timeout() const { return socket_.valid() ? Duration::max() : kRetryPeriod; }

void JobConnection::settle() {
  tend();
  while (owed_ != Owed::nothing) {
    await_answer();
    tend();
  }
  if (!socket_.valid()) open();
}

void JobConnection::ask_health(const shim::AskHealth& question) {
  if (socket_.valid() && owed_ == Owed::nothing) post(question, Owed::health);
}

void JobConnection::await_health(const shim::AskHealth& question) {
  settle();
  health_ = *ask<shim::Health>(question);
  health_time_ = Clock::now();
}

std::unique_ptr<shim::Trace> JobConnection::ask_trace(const shim::AskTrace& request) const {
  return ask<shim::Trace>(request);
}

std::vector<std::uint32_t> JobConnection::ask_cores() {
  settle();
  const auto cores = ask<shim::Cores>(shim::AskCores{});
  return {cores->ids.begin(), cores->ids.begin() + std::min(cores->count, cores->ids.size())};
}

JobStats JobConnection::ask_stats() {
  settle();
  if (std::exchange(restarted_, false)) {
    log::warning("fard restarted while the job ran, so its figures may be incomplete");
  }
  const auto stats = ask<shim::Stats>(shim::AskStats{});
  return {stats->processes, std::string(stats->json.view())};
}

}  // namespace far::cli
