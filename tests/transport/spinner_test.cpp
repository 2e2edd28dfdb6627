// A spinner takes the time from its caller, and reads the real clock only after a yield. So a time
// in the future is a yield that cost nothing, and one in the past is a lost time slice.

#include "transport/spinner.h"

#include "tests/support/catch.h"

namespace far::transport::test {

using namespace std::chrono_literals;

TEST_CASE("a spinner polls for no longer than its limit after work") {
  const Instant start = Clock::now() + 1h;
  Spinner spinner(200us, GENERATE(Spinner::Role::worker, Spinner::Role::node));
  CHECK_FALSE(spinner.spin(start));
  spinner.worked(start);
  CHECK(spinner.spin(start + 199us));
  CHECK(spinner.hand_over(start + 199us));
  CHECK_FALSE(spinner.spin(start + 200us));
  CHECK_FALSE(spinner.hand_over(start + 200us));
  CHECK(spinner.stand_by(start + 1599us));
  CHECK_FALSE(spinner.stand_by(start + 1600us));
}

TEST_CASE("a limit of zero means no polling") {
  const Instant start = Clock::now() + 1h;
  Spinner spinner(0us, Spinner::Role::worker);
  spinner.worked(start);
  CHECK_FALSE(spinner.spin(start));
  CHECK_FALSE(spinner.hand_over(start));
  CHECK_FALSE(spinner.stand_by(start));
}

TEST_CASE("a spinner that loses its core for long rests, and then tries again") {
  Spinner spinner(1h, Spinner::Role::worker);
  const Instant before = Clock::now();
  spinner.worked(before);
  REQUIRE(spinner.hand_over(before - 20ms));
  CHECK_FALSE(spinner.spin(before + 7ms));
  CHECK_FALSE(spinner.stand_by(before + 7ms));
  CHECK(spinner.spin(Clock::now() + 8ms));
}

}  // namespace far::transport::test
