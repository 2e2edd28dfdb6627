#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/unix_socket.h"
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

  /// Throws Error, with fard's reason where it refuses.
  JobConnection(std::string socket_path, const shim::Hello& hello);

  /// Returns once fard has leased `size` for the job. Throws Error.
  void reserve(Bytes size);
  /// Takes hold of the job again after fard restarts, without waiting for it. Call it when fd() is
  /// readable, and after patience().
  void tend();
  std::optional<Duration> patience() const;
  /// Opens the job again if fard has restarted. Throws Error.
  JobStats ask_stats();
  /// Starts the job's trace, or reads on in it. Throws Error, also if fard has restarted.
  std::unique_ptr<shim::Trace> ask_trace(const shim::AskTrace& request) const;
  /// The job is held while any process has a copy of this.
  const Fd& fd() const { return socket_.fd(); }

 private:
  void open();
  void reserve_again();
  template <typename Answer>
  std::unique_ptr<Answer> receive() const;
  template <typename Answer, typename Request>
  std::unique_ptr<Answer> ask(const Request& request) const;

  std::string socket_path_;
  const shim::Hello& hello_;
  UnixSocket socket_;
  Bytes reserved_;
  bool awaits_welcome_ = false;
  bool restarted_ = false;
  Instant next_attempt_;
};

}  // namespace far::cli
