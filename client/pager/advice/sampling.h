#pragma once

#include "client/pager/layout/process_registry.h"

namespace far {

/// Runs the PageSampler of each job that `far size` is looking at.
class Sampling {
 public:
  struct Batch {
    std::uint64_t session = 0;
    std::vector<Sample> samples;
    /// Local and remote.
    Pages peak_heap;
    Duration waited{};
  };

  Sampling(JobRegistry& jobs, const ProcessRegistry& processes, const Instant& now)
      : jobs_(jobs), processes_(processes), now_(now) {}

  /// What has happened since the last call. A `session` of zero starts one, which rests while
  /// nobody reads it, and may then be replaced. Throws Error.
  Batch read(Job& job, std::uint64_t session, bool is_last, Instant now);
  /// Sends away the pages whose turn it is. Returns when the next are due.
  Instant advance();

 private:
  void start(Job& job, Instant now);
  void note_heap(Job& job) const;

  JobRegistry& jobs_;
  const ProcessRegistry& processes_;
  const Instant& now_;
  Instant due_ = kNever;
};

}  // namespace far
