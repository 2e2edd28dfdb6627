#include "client/api/api.h"

#include <sys/stat.h>

#include "base/log.h"
#include "client/system/peer_pod.h"
#include "client/system/untrusted_socket.h"

namespace far::api {
namespace {

namespace fs = std::filesystem;

/// fard's descriptors and threads are for the programs that it serves.
constexpr std::size_t kMostConnectionsOfUser = 32;
constexpr std::size_t kMostUsers = 16;

UnixSocket listen_like(const fs::path& model, const fs::path& path) {
  const std::string action = "listen on " + path.string();
  struct stat facts {};
  require(Status::of_call(::stat(model.c_str(), &facts)), action);
  // The caller has the main socket, so one that is here is a dead daemon's.
  if (fs::is_socket(path)) fs::remove(path);
  UnixSocket socket = require(
      UnixSocket::listen(path.string(), facts.st_mode & ACCESSPERMS, UnixSocket::Type::stream),
      action);
  require(Status::of_call(::lchown(path.c_str(), facts.st_uid, facts.st_gid)), action);
  // gRPC would close them on a thread that every user needs.
  forbid_descriptors(socket);
  return socket;
}

}  // namespace

Api::Api(const fs::path& main_socket, Workers& workers, shared::Service& regions)
    : path_(main_socket.string() + std::string(shim::kApiSuffix)),
      workers_(workers),
      regions_(regions),
      listener_(listen_like(main_socket, path_)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Api::remove_socket() const {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

void Api::run(const std::stop_token& stop) {
  const std::stop_callback ring(stop, [this] { stop_bell_.post(true); });
  while (!stop.stop_requested()) {
    sleep_on(std::array{listener_.fd().get(), stop_bell_.descriptor()}, Instant::max());
    try {
      Result<UnixSocket> connection = listener_.accept();
      if (connection.status().code != EAGAIN) admit(require(std::move(connection), "accept"));
    } catch (const std::exception& error) {
      log::warning("{}: {}", path_.string(), error.what());
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
  }
}

void Api::admit(UnixSocket connection) {
  const std::uint32_t uid = require(connection.peer(), "identify a caller").uid;
  Owner caller{uid};
  try {
    caller.pod = pod_of_peer(connection.fd());
  } catch (const Error& error) {
    return log::debug("the API refused user {}: {}", uid, error.what());
  }
  forget_closed();
  if (!users_.contains(caller) && users_.size() >= kMostUsers && !caller.is_operator()) {
    return log::debug("the API refused user {}: {} others are connected", uid, kMostUsers);
  }
  User& user = users_.try_emplace(caller, Control(workers_, regions_, caller)).first->second;
  if (user.connections.size() >= kMostConnectionsOfUser) {
    return log::debug("the API refused user {}, who has {} connections", uid,
                      kMostConnectionsOfUser);
  }
  user.server.serve(require(connection.fd().duplicate(), "take a connection"));
  user.connections.push_back(std::move(connection));
}

void Api::forget_closed() {
  for (auto& [owner, user] : users_) {
    std::erase_if(user.connections, std::mem_fn(&UnixSocket::hung_up));
  }
  if (users_.size() < kMostUsers) return;
  std::erase_if(users_, [](const auto& entry) { return entry.second.connections.empty(); });
}

}  // namespace far::api
