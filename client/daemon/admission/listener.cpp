#include "client/daemon/admission/listener.h"

#include <thread>

#include "proto/shim_offload.h"
#include "proto/shim_regions.h"

namespace far {
namespace {

enum Key : std::uint64_t { kStop, kFirstEntrance, kFirstPending = kFirstEntrance + 4 };

constexpr Duration kTimeout = std::chrono::seconds(30);
constexpr Duration kTurnPeriod = std::chrono::milliseconds(1);
constexpr std::size_t kMostPending = 1024;
/// These two bound what waits in the workers' mailboxes.
constexpr long kMostOnTheWayForUser = 8;
constexpr std::size_t kMostUsersOnTheWay = 32;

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

/// An image that changes user as it starts loses its groups, but keeps its mounts. The folders are
/// never removed, since a mount would not lead to new ones.
std::filesystem::path make_folder_for_pods(const std::filesystem::path& socket) {
  const std::filesystem::path closed = socket.string() + ".pods";
  std::filesystem::path open = closed / "open";
  // The kubelet may have made both already, with modes of its own.
  std::filesystem::create_directory(closed);
  // Before the inner one exists, since a descriptor for that would lead to the socket for good.
  std::filesystem::permissions(closed, std::filesystem::perms{0700});
  std::filesystem::create_directory(open);
  std::filesystem::permissions(open, std::filesystem::perms{0755});
  return open;
}

/// Nothing unless it is one that a Conversation reads.
std::optional<shim::Kind> kind_of_request(std::span<const std::byte> packet) {
  for (const auto& [kind, size] :
       {std::pair(shim::Kind::region_request, sizeof(shim::RegionRequest)),
        std::pair(shim::Kind::offload_request, sizeof(shim::OffloadRequest))}) {
    const shim::Header header{.kind = kind};
    if (packet.size() == size && std::memcmp(packet.data(), &header, sizeof header) == 0)
      return kind;
  }
  return std::nullopt;
}

}  // namespace

Listener::Listener(const std::filesystem::path& path, bool for_pods, Deliver deliver)
    : deliver_(std::move(deliver)), next_number_(kFirstPending), packet_(shim::kLongestMessage) {
  open(path, 0660);
  if (for_pods) open(make_folder_for_pods(path) / path.filename(), 0666);
}

void Listener::open(const std::filesystem::path& path, mode_t mode) {
  const std::string resume = path.string() + std::string(shim::kResumeSuffix);
  for (const bool resume_only : {false, true}) {
    Entrance entrance{.path = resume_only ? resume : path.string(), .resume_only = resume_only};
    entrance.socket = listen_at(entrance.path, resume_only ? 0666 : mode);
    require(poller_.add(entrance.socket.fd().get(), kFirstEntrance + entrances_.size()),
            "watch the socket");
    entrances_.push_back(std::move(entrance));
  }
}

void Listener::remove_sockets() const {
  std::error_code ignored;
  // Those for pods stay, so that a process that starts during a rolling update waits for it.
  for (const Entrance& entrance : std::span(entrances_).first(2)) {
    std::filesystem::remove(entrance.path, ignored);
  }
}

void Listener::serve(const Fd& stop) {
  require(poller_.add(stop.get(), kStop), "wait for signals");
  for (;;) {
    for (const std::uint64_t key : poller_.wait(ready_.empty() ? kTimeout : kTurnPeriod)) {
      if (key == kStop) return;
      if (key >= kFirstPending) {
        on_readable(key);
      } else {
        accept(entrances_[key - kFirstEntrance]);
      }
    }
    std::erase_if(ready_, [&](std::uint64_t number) { return pass_on(number); });
    shed_pending();
  }
}

void Listener::accept(const Entrance& entrance) {
  Result<UnixSocket> accepted = entrance.socket.accept();
  if (accepted.status().code == EMFILE || accepted.status().code == ENFILE) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (!accepted.ok()) return;
  Result<UnixSocket::Peer> peer = accepted->peer();
  UntrustedSocket socket(std::move(*accepted));
  const std::uint64_t number = next_number_++;
  if (!peer.ok() || !poller_.add(socket.fd().get(), number).ok()) return;
  pending_[number] = {std::move(socket), peer->uid, entrance.resume_only, Clock::now() + kTimeout};
  pending_by_user_[peer->uid].insert(number);
}

void Listener::on_readable(std::uint64_t number) {
  poller_.remove(pending_.at(number).socket.fd().get());
  ready_.push_back(number);
}

std::shared_ptr<const void> Listener::issue_ticket(std::uint32_t user) {
  if (const auto found = tickets_.find(user); found != tickets_.end()) {
    if (found->second.use_count() >= kMostOnTheWayForUser) return nullptr;
    if (auto ticket = found->second.lock()) return ticket;
  }
  std::erase_if(tickets_, [](const auto& entry) { return entry.second.expired(); });
  if (tickets_.size() >= kMostUsersOnTheWay) return nullptr;
  auto ticket = std::make_shared<const std::uint32_t>(user);
  tickets_[user] = ticket;
  return ticket;
}

bool Listener::pass_on(std::uint64_t number) {
  const auto found = pending_.find(number);
  if (found == pending_.end()) return true;
  Caller caller{.user = found->second.user, .ticket = issue_ticket(found->second.user)};
  if (!caller.ticket) return false;
  const bool sound = read_first_message(found->second, caller);
  caller.socket = forget(number);
  if (sound) deliver_(std::move(caller));
  return true;
}

bool Listener::read_first_message(const Pending& pending, Caller& caller) {
  Result<UntrustedSocket::Peeked> peeked = pending.socket.peek(packet_);
  if (peeked.ok() && peeked->size == 0) return false;
  if (peeked.status().code == EMSGSIZE) {
    refuse(pending.socket, fmt::format("a message may be up to {} bytes", packet_.size()));
    return false;
  }
  const auto packet = std::span(packet_).first(peeked->size);
  if (packet.size() == sizeof(shim::Hello)) caller.hello = std::make_unique<shim::Hello>();
  caller.is_stranger = pending.resume_only;
  if (const std::optional<shim::Kind> kind = kind_of_request(packet)) {
    caller.kind = *kind;
  } else if (!(caller.hello ? shim::decode(packet, *caller.hello)
                            : shim::decode(packet, caller.resume))) {
    refuse(pending.socket, fmt::format("fard {} does not understand this message; is libfar.so "
                                       "newer than the daemon?",
                                       FAR_VERSION));
    return false;
  }
  // One that brings its descriptors back must be let in. A new child can do without an evictor.
  const bool returns =
      !caller.hello && caller.kind == shim::Kind::resume && peeked->has_descriptors;
  if (!returns && is_beyond_descriptor_reserve(pending.socket.fd())) {
    refuse(pending.socket, "fard is short of descriptors; raise its LimitNOFILE");
    return false;
  }
  if (!caller.hello) return true;
  caller.kind = shim::Kind::hello;
  if (pending.resume_only) caller.hello->entry = shim::Entry::by_key;
  pending.socket.skip();
  return true;
}

void Listener::shed_pending() {
  while (!pending_.empty() && pending_.begin()->second.deadline < Clock::now()) {
    forget(pending_.begin()->first);
  }
  // Whoever has the most loses one, so that a flood displaces nobody else's.
  while (pending_.size() > kMostPending) {
    const auto count = [](const auto& entry) { return entry.second.size(); };
    forget(*std::ranges::max_element(pending_by_user_, {}, count)->second.begin());
  }
}

UntrustedSocket Listener::forget(std::uint64_t number) {
  Pending pending = std::move(pending_.extract(number).mapped());
  poller_.remove(pending.socket.fd().get());
  std::set<std::uint64_t>& numbers = pending_by_user_[pending.user];
  numbers.erase(number);
  if (numbers.empty()) pending_by_user_.erase(pending.user);
  return std::move(pending.socket);
}

}  // namespace far
