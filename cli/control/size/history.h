#pragma once

#include <limits>
#include <vector>

#include "proto/samples.h"

namespace far::cli::sizing {

/// What the samples say of a job's pages, in the order of time.
struct History {
  struct Event {
    enum class Kind : std::uint8_t { filled, used, freed };

    double seconds = 0;
    /// From zero up to `page_count`.
    std::uint32_t page = 0;
    Kind kind{};
    /// It changed before it was next seen.
    bool changes = false;
    /// For a use: 1 if no prefetcher would have foreseen it, and 0 in a stream.
    double scattered = 0;
    /// How many threads were using the heap about then.
    double threads = 1;
  };

  /// A page's turn: how long it then went unused.
  struct Look {
    double seconds = 0;
    double wait = std::numeric_limits<double>::infinity();
    /// The event that ended a finite wait.
    std::size_t event = 0;
    /// The sampled pages that held data.
    std::size_t live = 0;
  };

  explicit History(std::vector<Sample> samples);

  /// How many of the job's pages each sampled one stands for.
  double weight = 1;
  std::size_t page_count = 0;
  std::vector<Event> events;
  std::vector<Look> looks;
};

}  // namespace far::cli::sizing
