#include "client/system/peer_pod.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <fstream>
#include <iterator>
#include <optional>
#include <sstream>
#include <vector>

#include "base/error.h"

namespace far {
namespace {

// Newer than the headers of Debian 12: SO_PEERPIDFD, of Linux 6.5, and NS_GET_ID, of 6.18.
constexpr int kPeerPidfd = 77;
constexpr auto kGetNamespaceId = _IOR(NSIO, 13, std::uint64_t);

/// Keeps the numbers of pid namespaces apart from those of network namespaces.
constexpr std::uint64_t kByPidNamespace = 1ULL << 63U;
constexpr std::string_view kAction = "tell which container the caller runs in";

template <typename Value>
Value socket_option(const Fd& socket, int name) {
  Value value{};
  socklen_t size = sizeof value;
  require(Status::of_call(::getsockopt(socket.get(), SOL_SOCKET, name, &value, &size)), kAction);
  return value;
}

Fd opened(long returned) { return require(Fd::of_call(returned), kAction); }

Fd pid_namespace_of(const std::string& process) {
  return opened(::open(("/proc/" + process + "/ns/pid").c_str(), O_RDONLY | O_CLOEXEC));
}

std::optional<std::uint64_t> lasting_id_of(const Fd& space) {
  std::uint64_t id = 0;
  return ::ioctl(space.get(), kGetNamespaceId, &id) == 0 ? std::optional(id) : std::nullopt;
}

/// An inode's number is given out again once its namespace has ended, so it comes second.
std::uint64_t id_of(const Fd& space) {
  return lasting_id_of(space).value_or(require(space.facts(), kAction).st_ino);
}

/// A process's number in each pid namespace, from that of /proc down to its own.
std::vector<pid_t> pids_of(const Fd& pidfd) {
  constexpr std::string_view kLabel = "NSpid:";
  std::ifstream facts(fmt::format("/proc/self/fdinfo/{}", pidfd.get()));
  for (std::string line; std::getline(facts, line);) {
    if (!line.starts_with(kLabel)) continue;
    std::istringstream numbers(line.substr(kLabel.size()));
    std::vector<pid_t> pids(std::istream_iterator<pid_t>(numbers), {});
    if (!pids.empty() && pids.front() > 0) return pids;
  }
  throw Error("cannot {}: it has ended, or /proc cannot be read", kAction);
}

bool is_made_without_privilege(const Fd& space) {
  const Fd users = opened(::ioctl(space.get(), NS_GET_USERNS));
  uid_t maker = 0;
  require(Status::of_call(::ioctl(users.get(), NS_GET_OWNER_UID, &maker)), kAction);
  return maker != 0;
}

/// The nearest pid namespace around the peer that root made below this process's own, if any.
std::optional<std::uint64_t> container_of_peer(const Fd& socket) {
  static const std::size_t own_depth =
      pids_of(opened(::syscall(SYS_pidfd_open, ::getpid(), 0))).size();
  const Fd peer = require(pidfd_of_peer(socket), kAction);
  const std::vector<pid_t> pids = pids_of(peer);
  if (pids.size() == own_depth) return std::nullopt;
  Fd space = pid_namespace_of(std::to_string(pids.front()));
  // Throws if the peer has ended, so that its number may have passed to another.
  pids_of(peer);
  for (std::size_t depth = pids.size(); depth > own_depth; --depth) {
    if (!is_made_without_privilege(space)) return id_of(space);
    space = opened(::ioctl(space.get(), NS_GET_PARENT));
  }
  return std::nullopt;
}

/// An accepted socket belongs to the network namespace of the process that connected.
std::uint64_t network_of(const Fd& socket) {
  return socket_option<std::uint64_t>(socket, SO_NETNS_COOKIE);
}

bool is_hosts_network(std::uint64_t network) {
  static const std::uint64_t own =
      network_of(opened(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)));
  // The kernel numbers its own namespaces first. Where all eight kinds have ids, they share a
  // count.
  static const std::uint64_t last_initial = lasting_id_of(pid_namespace_of("self")) ? 8 : 1;
  return network == own || network <= last_initial;
}

}  // namespace

Result<Fd> pidfd_of_peer(const Fd& socket) {
  int pidfd = -1;
  socklen_t size = sizeof pidfd;
  if (::getsockopt(socket.get(), SOL_SOCKET, kPeerPidfd, &pidfd, &size) != 0)
    return Status::from_errno();
  return Fd(pidfd);
}

std::string cgroup_of_peer(const Fd& socket) {
  constexpr std::string_view kUnified = "0::";
  const Fd peer = require(pidfd_of_peer(socket), kAction);
  std::ifstream groups(fmt::format("/proc/{}/cgroup", pids_of(peer).front()));
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with(kUnified)) continue;
    // Throws if the peer has ended, so that its number may have passed to another.
    pids_of(peer);
    return line.substr(kUnified.size());
  }
  throw Error("cannot {}: it has ended, or is in no cgroup v2", kAction);
}

Pod pod_of_peer(const Fd& socket) {
  const std::uint64_t network = network_of(socket);
  if (socket_option<ucred>(socket, SO_PEERCRED).pid == 0) {
    return is_hosts_network(network) ? Pod::host : Pod{network};
  }
  const std::optional<std::uint64_t> container = container_of_peer(socket);
  if (!container) return Pod::host;
  return Pod{is_hosts_network(network) ? *container | kByPidNamespace : network};
}

}  // namespace far
