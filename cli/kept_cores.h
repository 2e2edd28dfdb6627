#pragma once

#include <set>
#include <string>

#include "cli/job_connection.h"

namespace far::cli {

/// Completes the core files that a job's processes wrote without their far pages.
class CoreCompleter {
 public:
  CoreCompleter(JobConnection& job, std::string socket) : job_(job), socket_(std::move(socket)) {}

  /// Runs `far core` once for each, which says how it went. Returns whether any is still kept.
  bool complete();
  /// Leaves a process behind that holds `lifeline` for as long as pages are kept. While `running`
  /// has not hung up, it also completes the files of later crashes.
  void stay_behind(const Fd& lifeline, const Fd& running);

 private:
  JobConnection& job_;
  std::string socket_;
  std::set<std::uint32_t> tried_;
};

}  // namespace far::cli
