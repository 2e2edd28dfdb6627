#pragma once

#include <algorithm>

#include "base/clock.h"
#include "base/units.h"

namespace far {

/// What the pager notes about a job in passing, for the daemon to judge.
struct Symptoms {
  /// The memory of one process that the kernel cannot reclaim.
  struct Unreclaimable {
    Bytes anonymous;
    Bytes shared;

    Bytes total() const { return anonymous + shared; }
  };

  void note_wait(Duration length, Instant now) {
    waited += std::min(length, now - last_answer);
    last_answer = now;
  }

  /// For how long at least one fault has waited, counted as each is answered.
  Duration waited{};
  Instant last_answer;
  // These two are since the daemon last looked.
  Unreclaimable largest_process;
  /// It was beyond its budget while the nodes would take nothing.
  bool lacked_room = false;
};

}  // namespace far
