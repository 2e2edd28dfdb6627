// Stands in for libFuzzer in an ordinary build: runs a target on the same random inputs each time.

#include <random>
#include <vector>

#include "tests/fuzz/fuzzer.h"

int main() {
  constexpr int kRuns = 200;
  std::mt19937 random(1);
  for (int run = 0; run < kRuns; ++run) {
    std::vector<std::uint8_t> input(random() % 400);
    // Small numbers get further than large ones.
    for (std::uint8_t& byte : input) byte = (random() % 256) >> (random() % 9);
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
}
