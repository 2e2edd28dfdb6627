#pragma once

#include "cli/job_connection.h"
#include "cli/memory_survey.h"
#include "cli/static_programs.h"

namespace far::cli {

/// Pools what `far run` and fard know of a running job, and prints each warning as it arises.
class JobWatch {
 public:
  /// Throws Error if fard has no node, and warns of each that it lacks.
  JobWatch(JobConnection& job, Bytes min_heap, std::optional<std::string> obstacle);

  /// Looks at the processes below `root`, if it is time to. It never waits for fard.
  void tend(pid_t root);
  Duration timeout() const;
  /// Tells fard the last that there is to know, before it is asked for figures. Throws Error.
  void conclude(const MemorySurvey::Totals& totals);
  /// Takes in what fard found as it gave those figures. Throws Error.
  void catch_up();

  /// Whether there has been a warning that --strict does not allow.
  bool has_failed() const;
  /// Whether the job stands still, waiting for fard or a node.
  bool is_blocked() const;
  const shim::Concerns& printed() const { return printed_; }

 private:
  void check_nodes();
  void look(Instant now);
  bool has_machine_grown();
  Bytes large() const;
  shim::AskHealth question() const;
  void print_news();

  JobConnection& job_;
  pid_t root_ = 0;
  Bytes min_heap_;
  std::optional<std::string> obstacle_;
  MemorySurvey survey_;
  StaticPrograms static_programs_;
  /// The least anonymous memory that the machine has had since the last look.
  Bytes least_anonymous_;
  shim::Concerns printed_;
  Instant start_;
  Instant earliest_look_;
  Instant next_look_;
  Instant next_question_;
};

}  // namespace far::cli
