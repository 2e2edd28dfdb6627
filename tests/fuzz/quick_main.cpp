// Stands in for libFuzzer in an ordinary build: runs a target on the same random inputs each time.

#include <random>
#include <vector>

#include "tests/fuzz/fuzzer.h"

int main() {
  using far::fuzz::Milestone;
  constexpr int kRuns = 200;
  constexpr std::size_t kFewestVisits = 5;
  std::mt19937 random(1);
  for (int run = 0; run < kRuns; ++run) {
    std::vector<std::uint8_t> input(random() % 400);
    // Small numbers get further than large ones.
    for (std::uint8_t& byte : input) byte = (random() % 256) >> (random() % 9);
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  bool all_reached = !Milestone::all().empty();
  for (const Milestone* milestone : Milestone::all()) {
    std::printf("%6zu times: %s\n", milestone->count(), milestone->name());
    all_reached = all_reached && milestone->count() >= kFewestVisits;
  }
  std::fflush(stdout);
  far::fuzz::insist(all_reached, "the target has milestones, and the inputs get to each");
}
