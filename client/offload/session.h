#pragma once

#include "client/offload/node_runs.h"
#include "client/offload/page_map.h"
#include "proto/shim_offload.h"

namespace far::offload {

/// One request, from its plan to its result.
class Session {
 public:
  Session(Conversation& talk, const shim::OffloadRequest& request, Worker& worker, NodeRuns& runs)
      : talk_(talk), request_(request), worker_(worker), runs_(runs) {}

  /// Throws Error, and the program then runs the loop.
  void serve();

 private:
  std::span<const Stream> streams() const {
    return std::span(request_.streams).first(request_.job.shape.stream_count);
  }
  std::vector<PageRange> ranges_of_streams() const;
  void confirm_missing();
  void run_in_parallel(const std::vector<Batch>& batches);
  /// Returns OffloadResult::gap.
  std::uint64_t run_in_order(const std::vector<Batch>& batches);
  /// Keeps its outcomes, and returns the last. Nothing if it failed.
  std::optional<ParsedOutcome> run(const Batch& batch, const Values& values);

  Conversation& talk_;
  const shim::OffloadRequest& request_;
  Worker& worker_;
  NodeRuns& runs_;
  std::optional<PageMap> pages_;
  std::mutex mutex_;
  std::deque<std::string> replies_;
  Bytes replies_size_;
  /// In those, by their first iterations.
  std::map<std::uint64_t, std::span<const std::byte>> outcomes_;
};

}  // namespace far::offload
