#pragma once

#include <optional>
#include <span>
#include <string>

#include "client/pager/context.h"

namespace far {

/// Whether the host and the cgroups of some processes can take all their remote pages.
struct Room {
  /// A recall starts only with twice the margin that it may go on with, so it does not flicker.
  enum class Margin : std::uint8_t { to_go_on = 1, to_start = 2 };

  /// The processes are of one job.
  static Room measure(const Context& context, std::span<Process* const> processes, Margin margin);

  /// Which of them cannot, with the figures.
  std::optional<std::string> shortage;
  /// The most that the job's local heap may grow to before the next measurement.
  Pages ceiling = kUserSpace.size();
};

/// Has the evictor measure its cgroups now.
void ask_for_room(Process& process);
/// False while an evictor that runs has yet to do so.
bool has_told_room(const Process& process);
/// Tells the evictor how large the heap is, for its next measurement.
void publish_heap_size(const Process& process);

}  // namespace far
