#pragma once

#include <vector>

#include "base/clock.h"
#include "base/units.h"
#include "cli/control/daemon_client.h"
#include "cli/control/size/miss_curve.h"

namespace far::cli::sizing {

/// Collects one job's samples from fard. Its calls throw Error.
class Observation {
 public:
  /// How often to call read().
  static constexpr std::chrono::milliseconds kPeriod{250};

  Observation(DaemonClient daemon, const std::string& job);

  void read();
  void finish();
  /// Leaves this share of the time so far out of the count. Its samples still say which pages were
  /// in use.
  void skip_first(double share);

  const std::vector<Sample>& samples() const { return samples_; }
  Period counted() const { return {readings_.front().seconds, readings_.back().seconds}; }
  /// The same time, less what the job spent waiting for nodes.
  double own_seconds() const;
  /// As it was at the last call.
  const v1::JobStatus& job() const { return job_; }
  /// The most heap that it had, local and remote.
  Bytes peak_heap() const { return peak_heap_; }
  /// What it had beside its heap.
  Bytes fixed() const;

 private:
  struct Reading {
    double seconds = 0;
    /// For how long at least one thread had waited for a node by then.
    double waited = 0;
  };

  void ask(bool is_last);

  DaemonClient daemon_;
  v1::SampleRequest request_;
  Instant start_ = Clock::now();
  /// From the start of the count.
  std::vector<Reading> readings_;
  std::vector<Sample> samples_;
  v1::JobStatus job_;
  Bytes peak_heap_;
};

}  // namespace far::cli::sizing
