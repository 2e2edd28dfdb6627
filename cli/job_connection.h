#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/unix_socket.h"
#include "proto/shim_health.h"
#include "proto/shim_profile.h"

namespace far::cli {

struct JobStats {
  std::uint32_t live_processes = 0;
  std::string json;
};

/// Holds a job open in fard, with its budget, sections and figures, while its processes come and
/// go.
class JobConnection {
 public:
  static Result<UnixSocket> connect(const std::string& socket_path);

  /// Puts the job's key in `hello`. Throws Error, with fard's reason where it refuses.
  JobConnection(std::string socket_path, shim::Hello& hello);

  /// Returns once fard has leased `size` for the job. Throws Error.
  void reserve(Bytes size);
  /// Takes in an answer, and takes hold of the job again after fard restarts, without waiting for
  /// it. Call it when fd() is readable, and after timeout().
  void tend();
  Duration timeout() const;
  /// Does not wait, and does nothing while fard owes an answer.
  void ask_health(const shim::AskHealth& question);
  /// The latest answer, and its age.
  const shim::Health& health() const { return health_; }
  Duration silence() const { return Clock::now() - health_time_; }

  /// Waits only briefly for answers from now on.
  void hurry() { answer_limit_ = std::chrono::seconds(1); }
  /// These two open the job again if fard has restarted. They throw Error.
  void await_health(const shim::AskHealth& question);
  JobStats ask_stats();
  /// The ids of its core files that lack far pages. Throws Error.
  std::vector<std::uint32_t> ask_cores();
  /// Starts the job's trace, or reads on in it. Throws Error, also if fard has restarted.
  std::unique_ptr<shim::Trace> ask_trace(const shim::AskTrace& request) const;
  /// The job is held while any process has a copy of this.
  const Fd& fd() const { return socket_.fd(); }

 private:
  enum class Owed : std::uint8_t { nothing, welcome, health, reserve };

  void open();
  template <typename Request>
  void post(const Request& request, Owed answer);
  void await_answer() const;
  void take_answer();
  void take_reserve();
  /// Leaves the connection open, with no answer owed.
  void settle();
  template <typename Answer>
  std::unique_ptr<Answer> receive() const;
  template <typename Answer, typename Request>
  std::unique_ptr<Answer> ask(const Request& request) const;

  std::string socket_path_;
  shim::Hello& hello_;
  UnixSocket socket_;
  Bytes reserved_;
  /// A fard that is stopped with no process attached returns every lease.
  bool must_reserve_again_ = false;
  Owed owed_ = Owed::nothing;
  Duration answer_limit_;
  shim::Health health_;
  Instant health_time_;
  bool restarted_ = false;
  Instant next_attempt_;
};

}  // namespace far::cli
