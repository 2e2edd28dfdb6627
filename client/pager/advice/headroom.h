#pragma once

#include "client/pager/layout/process.h"

namespace far {

/// What the host can still give to programs. Null for no limit.
using AvailableMemory = std::optional<Bytes> (*)();

/// Whether the host and the cgroups of some processes can take all their remote pages.
struct Headroom {
  /// A recall starts only with twice the margin that it may go on with, so it does not flicker.
  enum class Margin : std::uint8_t { to_go_on = 1, to_start = 2 };

  /// The processes are of one job.
  static Headroom measure(std::span<Process* const> processes, AvailableMemory available,
                          Margin margin);
  /// Has the evictor measure its cgroups now.
  static void ask(Process& process);
  /// False while an evictor that runs has yet to do so.
  static bool has_answered(const Process* process);
  /// Tells the evictor how large the heap is, for its next measurement.
  static void publish_heap_size(const Process& process);

  /// Which of them cannot, with the figures.
  std::optional<std::string> shortage;
  /// The most that the job's local heap may grow to before the next measurement.
  Pages ceiling = kUserSpace.size();
};

}  // namespace far
