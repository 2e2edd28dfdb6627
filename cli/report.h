#pragma once

#include <string>

#include "base/fd.h"
#include "base/safeguards.h"
#include "proto/shim_health.h"

namespace far::cli {

/// Tells the user how a job went.
class Report {
 public:
  /// Opens `stats_path`, unless it is empty, so that a wrong one is found before the job runs.
  explicit Report(std::string stats_path);

  /// Writes the stats file, prints the warnings that are not among `printed` and, on a terminal, a
  /// summary. Throws Error.
  void deliver(const std::string& stats_json, const shim::Concerns& printed) const;

 private:
  std::string path_;
  Fd file_;
};

bool has_fetched(const std::string& stats_json);

/// Holds the fard at `socket`, whose figures these are, to what the user asked for or gets by
/// default. Throws Error where --encrypt is not met, and warns of any other difference.
void check_encryption(Encryption wanted, const std::string& stats_json, const std::string& socket);

}  // namespace far::cli
