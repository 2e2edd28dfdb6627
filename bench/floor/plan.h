#pragma once

#include <string>
#include <vector>

#include "bench/kit/connection.h"

namespace far::bench {

/// Where the three parties to a miss run, and how each waits.
struct Plan {
  int program_cpu = 0;
  int pager_cpu = 0;
  int server_cpu = 0;
  Wait for_fault = Wait::sleep;
  Wait for_reply = Wait::sleep;
  Wait for_request = Wait::sleep;

  std::string describe() const;
};

/// Every way to share out the CPUs that this process may use, with every choice of waits.
std::vector<Plan> all_plans();

/// Confines the calling thread.
void run_on(int cpu);

}  // namespace far::bench
