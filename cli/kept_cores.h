#pragma once

#include <set>
#include <string>

#include "cli/job_connection.h"

namespace far::cli {

/// Completes the core files that a job's processes wrote without their far pages.
class CoreCompleter {
 public:
  /// A command that runs as `owner` must not lead root to write in another user's file.
  CoreCompleter(JobConnection& job, std::string socket, uid_t owner)
      : job_(job), socket_(std::move(socket)), owner_(owner) {}

  /// Runs `far core` once for each, which says how it went. Returns whether any is still kept.
  bool complete();
  /// Leaves a process behind that holds `lifeline` for as long as pages are kept. While `running`
  /// has not hung up, it also completes the files of later crashes.
  void stay_behind(const Fd& lifeline, const Fd& running);

 private:
  JobConnection& job_;
  std::string socket_;
  uid_t owner_;
  std::set<std::uint32_t> tried_;
};

}  // namespace far::cli
