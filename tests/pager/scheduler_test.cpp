#include "client/pager/jobs/scheduler.h"

#include <deque>

#include "tests/support/catch.h"

namespace far {
namespace {

using namespace std::chrono_literals;

/// Jobs that always want more, before one server that takes their fetches in order.
class Contest {
 public:
  struct Player {
    Player(std::uint8_t level, Pages its_size, std::size_t its_threads)
        : seat(Priority{level}), size(its_size), threads(its_threads) {}

    Scheduler::Seat seat;
    Pages size;
    std::size_t threads;
    std::size_t in_flight = 0;
    double served_us = 0;
    std::size_t fetches = 0;
    /// Those that took over ten times their own cost.
    std::size_t slow_fetches = 0;
  };

  explicit Contest(bool fair = true) : scheduler_(fair) {}

  Player& add(std::uint8_t level, Pages size, std::size_t threads) {
    return players_.emplace_back(level, size, threads);
  }

  void run(Duration length) {
    for (const Instant end = now_ + length; now_ < end;) {
      while (!flying_.empty() && flying_.front().done <= now_) land();
      for (Player& player : players_) ask(player);
      const Instant due = scheduler_.deal(now_);
      now_ = std::min({due, end, flying_.empty() ? end : flying_.front().done});
    }
  }

 private:
  struct Fetch {
    Player* player;
    std::uint32_t tag;
    Instant done;
  };

  void ask(Player& player) {
    for (std::size_t idle = player.threads - std::min(player.threads, player.in_flight); idle > 0;
         --idle) {
      if (!scheduler_.may_start(player.seat, player.size, now_)) continue;
      const std::uint32_t tag = next_tag_++ % PageStore::kMostFetches;
      scheduler_.on_start(player.seat, player.size);
      scheduler_.on_fetch(player.seat, tag, player.size);
      const std::chrono::microseconds cost(Scheduler::cost_of(player.size));
      const Instant done = std::max(now_, flying_.empty() ? now_ : flying_.back().done) + cost;
      flying_.push_back({&player, tag, done});
      ++player.in_flight;
      if (done - now_ > cost * 10) ++player.slow_fetches;
    }
  }

  void land() {
    Player& player = *flying_.front().player;
    scheduler_.on_fetched(flying_.front().tag, now_);
    flying_.pop_front();
    --player.in_flight;
    ++player.fetches;
    player.served_us += static_cast<double>(Scheduler::cost_of(player.size));
  }

  Scheduler scheduler_;
  std::deque<Player> players_;
  std::deque<Fetch> flying_;
  std::uint32_t next_tag_ = 0;
  Instant now_{1h};
};

TEST_CASE("each priority is served twice the share of the one below, and none starves") {
  const int gap = GENERATE(1, 2, 4, 7);
  Contest contest;
  const auto& high = contest.add(7, Pages{32}, 4);
  const auto& low = contest.add(7 - gap, Pages{32}, 4);
  contest.run(300ms);
  CHECK(high.served_us / low.served_us == Approx(1 << gap).epsilon(0.1));
  CHECK(high.served_us + low.served_us > 295'000);
}

TEST_CASE("a job that misses one page at a time seldom meets a scan of lower priority") {
  const bool fair = GENERATE(true, false);
  Contest contest(fair);
  const auto& reader = contest.add(7, Pages{1}, 1);
  const auto& scan = contest.add(3, kChunkPages, 6);
  contest.run(300ms);
  CHECK(scan.fetches > 10);
  CHECK((reader.slow_fetches * 100 < reader.fetches) == fair);
}

TEST_CASE("jobs of one priority get equal shares, however many threads they have") {
  Contest contest;
  const auto& few = contest.add(3, Pages{1}, 24);
  const auto& many = contest.add(3, Pages{1}, 200);
  contest.run(50ms);
  CHECK(few.served_us / many.served_us == Approx(1).epsilon(0.15));
  CHECK(few.served_us + many.served_us > 49'000);
}

TEST_CASE("a job has everything once the job above it goes quiet") {
  Contest contest;
  auto& high = contest.add(7, Pages{1}, 1);
  const auto& low = contest.add(0, kChunkPages, 6);
  contest.run(20ms);
  high.threads = 0;
  contest.run(100ms);
  CHECK(low.served_us > 97'000);
}

TEST_CASE("no turns are kept for a job whose node is silent") {
  Scheduler scheduler(true);
  Scheduler::Seat high(Priority{7});
  Scheduler::Seat low(Priority{0});
  const Instant start{1h};
  REQUIRE(scheduler.may_start(high, Pages{1}, start));
  scheduler.on_fetch(high, 0, Pages{1});
  CHECK_FALSE(scheduler.may_start(low, kChunkPages, start));
  scheduler.note_busy(low, start + 100ms);
  scheduler.deal(start + 100ms);
  CHECK(scheduler.may_start(low, kChunkPages, start + 100ms));
}

TEST_CASE("fetches that never end keep no other job from fetching") {
  Scheduler scheduler(true);
  Scheduler::Seat stuck(Priority{3});
  Scheduler::Seat other(Priority{3});
  const Instant now{1h};
  for (std::uint32_t tag = 0; tag < 500; ++tag) {
    REQUIRE(scheduler.may_start(stuck, Pages{1}, now));
    scheduler.on_fetch(stuck, tag, Pages{1});
  }
  CHECK(scheduler.may_start(other, kChunkPages, now));
  CHECK_FALSE(scheduler.may_start(stuck, Pages{1}, now));
}

}  // namespace
}  // namespace far
