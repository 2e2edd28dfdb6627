#include "client/daemon/listener.h"

#include <sys/resource.h>

#include <thread>

#include "base/log.h"

namespace far {
namespace {

enum Key : std::uint64_t { kStop, kMain, kResume, kFirstPending };

constexpr Duration kPatience = std::chrono::seconds(30);
constexpr std::size_t kMostPending = 1024;

/// Replaces a dead daemon's socket in one step: to a shim, a missing one means no daemon at all.
UnixSocket listen_at(const std::filesystem::path& path, mode_t mode) {
  if (std::filesystem::exists(path) && !std::filesystem::is_socket(path)) {
    throw Error("--socket: {} exists and is not a socket", path.string());
  }
  if (UnixSocket::connect(path.string(), 1).ok()) {
    throw Error("another fard listens on {}; stop it, or give another --socket", path.string());
  }
  const std::string fresh = path.string() + "~";
  std::error_code ignored;
  std::filesystem::remove(fresh, ignored);
  UnixSocket socket = require(UnixSocket::listen(fresh, mode), "listen on " + path.string());
  std::filesystem::rename(fresh, path);
  return socket;
}

/// A program's fork hangs while the daemon has no descriptor to spare, so some are kept back.
int highest_descriptor() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT32_MAX) / 4 * 3);
}

}  // namespace

Listener::Listener(std::filesystem::path path, mode_t mode, Deliver deliver)
    : path_(std::move(path)),
      deliver_(std::move(deliver)),
      main_(listen_at(path_, mode)),
      resume_(listen_at(resume_path(), 0666)),
      next_number_(kFirstPending),
      highest_descriptor_(highest_descriptor()),
      packet_(shim::kLongestMessage) {
  require(poller_.add(main_.fd().get(), kMain), "watch the socket");
  require(poller_.add(resume_.fd().get(), kResume), "watch the socket");
}

std::filesystem::path Listener::resume_path() const {
  return path_.string() + std::string(shim::kResumeSuffix);
}

void Listener::remove_sockets() const {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
  std::filesystem::remove(resume_path(), ignored);
}

void Listener::serve(const Fd& stop) {
  require(poller_.add(stop.get(), kStop), "wait for signals");
  for (;;) {
    for (const std::uint64_t key : poller_.wait(kPatience)) {
      if (key == kStop) return;
      if (key >= kFirstPending) {
        receive(key);
      } else {
        accept(key == kMain ? main_ : resume_, key == kResume);
      }
    }
    while (!pending_.empty() &&
           (pending_.size() > kMostPending || pending_.begin()->second.deadline < Clock::now())) {
      forget(pending_.begin());
    }
  }
}

void Listener::accept(const UnixSocket& listener, bool resume_only) {
  Result<UnixSocket> socket = listener.accept();
  if (socket.status().code == EMFILE || socket.status().code == ENFILE) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (!socket.ok() || !poller_.add(socket->fd().get(), next_number_).ok()) return;
  pending_[next_number_] = {std::move(*socket), resume_only, Clock::now() + kPatience};
  receive(next_number_++);
}

void Listener::receive(std::uint64_t number) {
  const auto found = pending_.find(number);
  if (found == pending_.end()) return;
  Pending& pending = found->second;
  Result<UnixSocket::Received> received = pending.socket.receive(packet_);
  if (received.status().code == EAGAIN) return;
  Result<UnixSocket::Peer> peer = pending.socket.peer();
  if (!peer.ok() || (received.ok() && received->size == 0)) return forget(found);

  const auto packet = std::span(packet_).first(received->size);
  Caller caller{.user = peer->uid, .descriptors = std::move(received->descriptors)};
  if (!shim::decode(packet, caller.resume)) {
    caller.hello = std::make_unique<shim::Hello>();
    if (pending.resume_only || !shim::decode(packet, *caller.hello)) {
      refuse(pending.socket, fmt::format("fard {} does not understand this message; is libfar.so "
                                         "newer than the daemon?",
                                         FAR_VERSION));
      return forget(found);
    }
  }
  // One that brings its descriptors back must be let in. A new child can do without an evictor.
  if (!caller.descriptors[0].valid() && pending.socket.fd().get() > highest_descriptor_) {
    refuse(pending.socket, "fard is short of descriptors; raise its LimitNOFILE");
    return forget(found);
  }
  poller_.remove(pending.socket.fd().get());
  caller.socket = std::move(pending.socket);
  pending_.erase(found);
  deliver_(std::move(caller));
}

void Listener::forget(std::map<std::uint64_t, Pending>::iterator pending) {
  poller_.remove(pending->second.socket.fd().get());
  pending_.erase(pending);
}

}  // namespace far
