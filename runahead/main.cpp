// far-runahead is the broker, which keeps the privileges to look into programs. It only forks for
// each of fard's orders, so that no program can hold up another, or find traces of it.

#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "runahead/interpreter.h"
#include "runahead/target.h"

namespace far::runahead {
namespace {

/// A program can make a read of its files in /proc wait.
constexpr unsigned kLongestOrderSeconds = 10;

/// The keeper holds fard's descriptors, so their closing would not tell.
void end_with_parent(pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(0);
}

[[noreturn]] void become_interpreter(const Target& target, const UnixSocket& link,
                                     const Fd& presence) {
  ProcessPages pages = target.open_pages(presence);
  const Fd self = require(Fd::of_call(::syscall(SYS_pidfd_open, ::getpid(), 0)), "open a pidfd");
  if (!link.send(shim::encode(Outcome{}), std::array{self.get()}).ok()) throw Ended();
  ::alarm(0);
  ::prctl(PR_SET_NAME, "far-interpreter");
  interpret(link, pages);
}

void carry_out(const Order& order, UnixSocket::Received& received) {
  auto& [pidfd, socket, presence, unused] = received.descriptors;
  const UnixSocket link(std::move(socket));
  Outcome outcome;
  try {
    const Target target(pidfd, order.thread, order.channel);
    if (order.kind == Order::Kind::interpret) become_interpreter(target, link, presence);
    const Target::Event event = target.open_event();
    outcome.robust_list = event.robust_list;
    static_cast<void>(link.send(shim::encode(outcome), std::array{event.file.get()}));
  } catch (const Error& error) {
    outcome.problem.assign(error.what());
    static_cast<void>(link.send(shim::encode(outcome)));
  } catch (const Ended&) {
    return;
  } catch (const std::filesystem::filesystem_error&) {
    // It ended while its threads were listed.
    return;
  }
}

void serve(const UnixSocket& orders) {
  end_with_parent(require(orders.peer(), "find fard").pid);
  std::signal(SIGCHLD, SIG_IGN);
  try {
    check_sampling();
  } catch (const Error& error) {
    Outcome last_words;
    last_words.problem.assign(error.what());
    return require(orders.send(shim::encode(last_words)), "answer fard");
  }
  for (const pid_t broker = ::getpid();;) {
    Order order;
    auto received = orders.receive(std::as_writable_bytes(std::span(&order, 1)));
    if (!received.ok() || received->size != sizeof order || order.version != kVersion) return;
    if (::fork() != 0) continue;
    end_with_parent(broker);
    ::alarm(kLongestOrderSeconds);
    return carry_out(order, *received);
  }
}

}  // namespace
}  // namespace far::runahead

int main(int argc, char** argv) {
  using namespace far;
  const std::string_view mode = argc == 2 ? argv[1] : "";
  try {
    if (mode == "--check") {
      runahead::check_sampling();
    } else if (mode == "--serve") {
      runahead::serve(UnixSocket(Fd(STDIN_FILENO)));
    } else {
      throw Error("fard starts this program by itself; --check says whether it could work here");
    }
  } catch (const Error& error) {
    std::puts(error.what());
    return 1;
  }
}
