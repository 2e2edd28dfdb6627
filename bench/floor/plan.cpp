#include "bench/floor/plan.h"

#include <sched.h>

#include <array>

#include "base/error.h"

namespace far::bench {
namespace {

std::vector<int> allowed_cpus() {
  cpu_set_t allowed;
  require(Status::of_call(::sched_getaffinity(0, sizeof allowed, &allowed)), "list the CPUs");
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

/// A pure spin on a CPU that the awaited party needs would last a whole time slice.
std::array<Wait, 2> waits(bool shares_cpu) {
  return {Wait::sleep, shares_cpu ? Wait::yield : Wait::spin};
}

void add_plans(std::vector<Plan>& plans, int program, int pager, int server) {
  for (const Wait for_fault : waits(pager == program || pager == server)) {
    for (const Wait for_reply : waits(pager == server)) {
      for (const Wait for_request : waits(server == program || server == pager)) {
        plans.push_back({program, pager, server, for_fault, for_reply, for_request});
      }
    }
  }
}

std::string_view verb(Wait wait) {
  constexpr std::array<std::string_view, 3> kVerbs{"sleeps", "spins", "yields"};
  return kVerbs.at(static_cast<std::size_t>(wait));
}

}  // namespace

std::string Plan::describe() const {
  return fmt::format(
      "program on CPU {}; pager on {}, {} for faults and {} for replies; server on {}, {}",
      program_cpu, pager_cpu, verb(for_fault), verb(for_reply), server_cpu, verb(for_request));
}

std::vector<Plan> all_plans() {
  const std::vector<int> cpus = allowed_cpus();
  std::vector<Plan> plans;
  for (std::size_t pager = 0; pager < 2 && pager < cpus.size(); ++pager) {
    for (std::size_t server = 0; server < pager + 2 && server < cpus.size(); ++server) {
      add_plans(plans, cpus[0], cpus[pager], cpus[server]);
    }
  }
  return plans;
}

void run_on(int cpu) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  require(Status::of_call(::sched_setaffinity(0, sizeof only, &only)), "choose a CPU");
}

}  // namespace far::bench
