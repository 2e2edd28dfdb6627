#include "client/system/runahead_broker.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <mutex>

#include "base/capabilities.h"
#include "base/error.h"
#include "base/log.h"
#include "client/system/peer_pod.h"

namespace far {
namespace {

std::uint64_t needless_capabilities() {
  // With this setting, io_uring is only for those who have CAP_SYS_ADMIN.
  const bool needs_admin = std::ifstream("/proc/sys/kernel/io_uring_disabled").get() == '1';
  return 1ULL << CAP_PERFMON | 1ULL << CAP_DAC_READ_SEARCH |
         (needs_admin ? 0 : 1ULL << CAP_SYS_ADMIN);
}

struct Broker {
  pid_t pid = 0;
  UnixSocket orders;
  std::mutex mutex;
  std::string problem;
};

/// Never destroyed, since workers run until the process ends.
Broker& broker() {
  static auto* const instance = new Broker;
  return *instance;
}

/// Only the first never blocks.
Result<std::pair<UnixSocket, Fd>> socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return Status::from_errno();
  }
  ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return std::pair(UnixSocket(Fd(ends[0])), Fd(ends[1]));
}

UnixSocket spawn_broker() {
  std::string path =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("far-runahead");
  auto [orders, its_end] = require(socket_pair(), "make a socket");
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, its_end.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDIN_FILENO + 1);
  std::string mode = "--serve";
  const std::array<char*, 3> arguments{path.data(), mode.data(), nullptr};
  const Status spawned{
      ::posix_spawn(&broker().pid, path.c_str(), &actions, nullptr, arguments.data(), environ)};
  ::posix_spawn_file_actions_destroy(&actions);
  require(spawned, "start " + path);
  return std::move(orders);
}

/// All that the broker ever says on this socket is why it has given up. Needs the mutex.
void hear_last_words(Broker& own) {
  if (!own.orders.valid()) return;
  runahead::Outcome last;
  auto received = own.orders.receive(std::as_writable_bytes(std::span(&last, 1)));
  if (received.status().code == EAGAIN) return;
  own.problem =
      last.problem.size > 0 ? last.problem.view() : "far-runahead has ended; restart fard";
  own.orders = {};
  ::waitpid(own.pid, nullptr, WNOHANG);
  log::warning("programs get no runahead: {}", own.problem);
}

}  // namespace

void start_runahead_broker(bool is_wanted) {
  broker().problem = is_wanted ? "" : "fard was started with --runahead off";
  try {
    if (is_wanted) broker().orders = spawn_broker();
  } catch (const Error& error) {
    note_runahead_problem(error.what());
  }
  if (const Status dropped = drop_capabilities(needless_capabilities()); !dropped.ok()) {
    log::warning("cannot give up capabilities that fard does not need: {}", describe(dropped));
  }
}

Result<UnixSocket> send_runahead_order(const runahead::Order& order, const Fd& connection,
                                       const Fd& presence) {
  const std::scoped_lock lock(broker().mutex);
  hear_last_words(broker());
  if (!broker().orders.valid()) return Status{EPIPE};
  Result<Fd> process = pidfd_of_peer(connection);
  auto pair = process.ok() ? socket_pair() : process.status();
  if (!pair.ok()) return pair.status();
  const std::array descriptors{process->get(), pair->second.get(), presence.get()};
  const std::size_t count = order.kind == runahead::Order::Kind::interpret ? 3 : 2;
  const Status sent =
      broker().orders.send(shim::encode(order), std::span(descriptors).first(count));
  if (!sent.ok()) return sent;
  return std::move(pair->first);
}

void note_runahead_problem(std::string_view problem) {
  const std::scoped_lock lock(broker().mutex);
  // Why there is no broker matters more than whatever follows from that.
  if (!broker().orders.valid() && !broker().problem.empty()) return;
  if (broker().problem != problem && !problem.empty()) log::warning("no runahead: {}", problem);
  broker().problem = problem;
}

std::string runahead_problem() {
  const std::scoped_lock lock(broker().mutex);
  hear_last_words(broker());
  return broker().problem;
}

}  // namespace far
