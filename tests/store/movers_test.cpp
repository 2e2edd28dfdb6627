// Real mover threads, each with its own connections to a real TCP server.

#include <bit>
#include <set>
#include <thread>

#include "base/mailbox.h"
#include "client/store/mover_threads.h"
#include "client/store/nodes/request_tag.h"
#include "client/store/nodes/spread_driver.h"
#include "tests/support/catch.h"
#include "tests/transport/rig.h"

namespace far::transport::test {
namespace {

using namespace std::chrono_literals;
using store::RequestTag;

constexpr std::size_t kMovers = 3;

/// Sleeps on the descriptors as a worker does, so a lost wake-up fails the test.
void run_until(Movers& movers, const std::function<bool()>& is_done, Driver* driver = nullptr) {
  const Instant deadline = Clock::now() + 30s;
  for (movers.poll(); !is_done(); movers.poll()) {
    if ((driver == nullptr || driver->prepare_to_sleep()) && movers.prepare_to_sleep()) {
      const int sockets = driver == nullptr ? -1 : driver->descriptor();
      sleep_on(std::array{movers.descriptor(), sockets}, deadline);
    }
    if (Clock::now() >= deadline) FAIL("nothing woke the worker");
  }
}

struct Turn final : Movers::Chore {
  bool run() override {
    place = (*count)++;
    thread = std::this_thread::get_id();
    return true;
  }
  void finish() override { is_finished = true; }

  std::size_t* count = nullptr;
  std::size_t place = 0;
  std::thread::id thread;
  bool is_finished = false;
};

struct Spread {
  explicit Spread(const ServerOptions& options = options_for(Kind::tcp))
      : node(Kind::tcp, options) {
    client.link.reset();
    client.driver = store::spread_over(*movers, [] { return make_driver(Kind::tcp); });
    client.reconnect();
  }

  /// Each page of the slab to or from its own place, through all the movers in turn.
  void submit_all(Operation operation) {
    for (std::uint32_t page = 0; page < kSlabPages.count; ++page) {
      const RequestTag tag{.mover = movers->pick(page), .detail = page};
      const std::array extents{client.extent(page, 1, page)};
      if (!client.link->submit(operation, extents, std::bit_cast<std::uint64_t>(tag))) FAIL();
    }
  }

  /// Returns how many failed.
  std::size_t await_all() {
    std::set<std::uint64_t> ended;
    std::size_t failures = 0;
    const auto have_ended = [&] {
      std::array<Completion, 64> some;
      for (const Completion& done : std::span(some).first(client.driver->poll(some))) {
        if (!ended.insert(done.tag).second) FAIL("a request ended twice");
        if (!done.status.ok()) ++failures;
      }
      return ended.size() == kSlabPages.count;
    };
    run_until(*movers, have_ended, client.driver.get());
    return failures;
  }

  /// Returns whether a mover has taken a request, which it does only once it has connected.
  bool read_for_a_while(int rounds) {
    bool was_spread = false;
    for (; rounds > 0 && !was_spread; --rounds) {
      submit_all(Operation::demand_read);
      was_spread = movers->busy();
      REQUIRE(await_all() == 0);
    }
    return was_spread;
  }

  std::unique_ptr<Movers> movers = store::start_movers(kMovers, {});
  Node node;
  Client client{node, 1};
};

}  // namespace

TEST_CASE("each mover runs its chores in order, on a thread of its own, and all come back") {
  const std::unique_ptr<Movers> movers = store::start_movers(kMovers, GENERATE(0us, 20us));
  std::array<std::size_t, kMovers> counts{};
  std::vector<Turn> turns(30'000);
  for (std::size_t index = 0; index < turns.size(); ++index) {
    turns[index].count = &counts[index % kMovers];
    movers->post(movers->pick(index), turns[index]);
    if (index % 7 == 0) run_until(*movers, [&] { return turns[index].is_finished; });
  }
  run_until(*movers, [&] { return !movers->busy(); });
  std::set threads{std::this_thread::get_id()};
  for (std::size_t index = 0; index < turns.size(); ++index) {
    if (!turns[index].is_finished || turns[index].place != index / kMovers) FAIL(index);
    threads.insert(turns[index].thread);
  }
  CHECK(threads.size() == kMovers + 1);
  CHECK(error_of([&] { movers->call(movers->pick(0), [] { throw Error("no"); }); }) == "no");
}

TEST_CASE("pages travel both ways through the movers' connections") {
  Spread spread;
  REQUIRE(spread.read_for_a_while(1000));
  CHECK(same(spread.client.local.bytes(), spread.client.slab.bytes()));

  fill(spread.client.local.bytes(), 7);
  spread.submit_all(Operation::write);
  CHECK(spread.await_all() == 0);
  CHECK(spread.node.server->traffic().written == to_bytes(kSlabPages));
  CHECK(same(spread.client.local.bytes(), spread.client.slab.bytes()));
}

TEST_CASE("every request that movers carry ends once, however their link breaks") {
  Spread spread;
  REQUIRE(spread.read_for_a_while(1000));
  const bool by_node = GENERATE(false, true);
  if (by_node) spread.node.server->close_session(1);
  spread.submit_all(Operation::prefetch_read);
  if (!by_node) spread.client.link->abandon("it is late");
  const std::size_t failures = spread.await_all();
  CHECK((!by_node || failures == kSlabPages.count));
  CHECK(spread.client.link->state() == Link::State::broken);
  CHECK_FALSE(spread.client.link->failure().empty());
}

TEST_CASE("where a node has no connections for movers, the worker's own serve") {
  ServerOptions options = options_for(Kind::tcp);
  options.most_connections_per_session = 3;
  Spread spread(options);
  while (spread.node.server->traffic().refused == 0) REQUIRE_FALSE(spread.read_for_a_while(1));
  CHECK_FALSE(spread.read_for_a_while(3));
  CHECK(same(spread.client.local.bytes(), spread.client.slab.bytes()));
}

}  // namespace far::transport::test
