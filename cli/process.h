#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/fd.h"
#include "base/unix_socket.h"

/// Starting and watching other processes, for a program with one thread. Failures throw Error.
namespace far::process {

/// Neither end ever blocks.
struct Pipe {
  Fd reader;
  Fd writer;

  static Pipe open();
};

struct SocketPair {
  UnixSocket parent;
  UnixSocket child;

  static SocketPair open();
};

/// Runs `body` in a child, which exits with what it returns and destroys nothing of the parent's.
pid_t fork_child(const std::function<int()>& body);
/// Searches PATH. Returns only if it failed.
Status execute(const std::vector<std::string>& command);
void keep_across_exec(const Fd& fd);
void die_with_parent(int signal);
/// Descendants whose parents end become children of this process.
void adopt_orphans();
/// Leaves the terminal, the working directory and every descriptor but `kept`. Errors go to
/// `errors` if it is valid; otherwise all three streams are /dev/null.
void detach(std::initializer_list<int> kept, const Fd& errors = {});
/// Lets go of standard input and output, so that their other ends see only the children's use.
void release_input_and_output();
/// Keeps new descriptors off the numbers of closed standard streams, which children find closed.
void reserve_standard_streams();

bool has_children();
void wait_for(pid_t child);
/// Ends this process as the one with `status` ended: by the same signal or with the same code.
[[noreturn]] void end_like(int status);

/// Returns the first of `descriptors` that is readable or closed, or -1 when time is up.
int wait_readable(std::initializer_list<int> descriptors, std::optional<Duration> timeout = {});
/// What can be read now, without waiting.
std::string read_available(const Fd& fd);
/// Locks a directory for as long as the result is open; invalid if that fails.
Fd try_lock(const std::filesystem::path& directory);

/// Takes every signal that can be passed on to a child, in place of its usual effect.
class SignalTrap {
 public:
  struct Caught {
    int number = 0;
    /// Zero for the kernel, which sends the terminal's signals.
    pid_t sender = 0;
  };

  SignalTrap();
  std::optional<Caught> take() const;
  /// Drops the signals that wait, and collects every child that has ended. If `child` is among
  /// them, it returns its status as wait() gives it.
  std::optional<int> collect(pid_t child) const;
  /// Gives one signal its usual effect, now.
  static void suffer(int number);
  /// In a child: brings back the handling that this process was started with.
  void undo() const;
  int descriptor() const { return fd_.get(); }

 private:
  sigset_t earlier_mask_{};
  sighandler_t earlier_child_handler_;
  Fd fd_;
};

}  // namespace far::process
