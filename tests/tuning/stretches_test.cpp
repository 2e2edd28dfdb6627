#include <algorithm>

#include "policies/tuning/stretches.h"
#include "tests/support/catch.h"
#include "tests/tuning/sketch.h"

namespace far::tuning {
namespace {

TEST_CASE("stretches end where the objects in use change, and not at pauses or stray touches") {
  std::vector<std::vector<double>> objects(2, std::vector<double>(200));
  std::fill_n(objects[0].begin(), 101, 10);
  std::fill_n(objects[1].begin() + 100, 100, 10);
  objects[0][40] = objects[0][41] = 0;
  objects[1][20] = 2;
  const std::vector<EpochRun> runs = split_into_stretches(objects, 200);
  REQUIRE(runs.size() == 2);
  CHECK((runs[0].objects == 1 && runs[1].objects == 2));
  CHECK((runs[0].end == 100 || runs[0].end == 101));
}

TEST_CASE("stretches cover any run, and are few") {
  Dice dice(GENERATE(range(1, 11)));
  const std::size_t epochs = 1 + dice.below(2048);
  std::vector<std::vector<double>> objects(1 + dice.below(20), std::vector<double>(epochs));
  for (std::vector<double>& pages : objects) {
    const std::size_t rarity = 1 + dice.below(40);
    for (double& count : pages) count = dice.below(rarity) == 0 ? dice.fraction() * 20 : 0;
  }
  const std::vector<EpochRun> runs = split_into_stretches(objects, epochs);
  CHECK(runs.size() <= kMostStretches);
  std::size_t next = 0;
  for (const EpochRun& run : runs) {
    REQUIRE((run.first == next && run.first < run.end));
    next = run.end;
  }
  CHECK(next == epochs);
}

}  // namespace
}  // namespace far::tuning
