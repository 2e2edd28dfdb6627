#include "policies/fairness.h"

#include <deque>
#include <numeric>
#include <random>

#include "tests/support/catch.h"

namespace far {
namespace {

constexpr std::uint64_t kQuantum = 32;

struct Customer : FairQueue::Client {
  std::uint64_t largest_cost = 1;
  std::uint64_t served = 0;
};

/// A server whose customers always want more.
struct Counter {
  explicit Counter(std::uint64_t seed) : random(seed) {}

  Customer& join(std::uint64_t level, std::uint64_t largest_cost = 1) {
    Customer& customer = customers.emplace_back();
    customer.largest_cost = largest_cost;
    queue.set_priority(customer, Priority::clamped(level));
    queue.add(customer);
    return customer;
  }
  Customer& serve_once() {
    auto& customer = *static_cast<Customer*>(queue.next());
    const std::uint64_t cost = 1 + random() % customer.largest_cost;
    customer.served += cost;
    queue.charge(customer, cost);
    return customer;
  }
  void serve(int turns) {
    while (turns-- > 0) queue.add(serve_once());
  }

  std::mt19937_64 random;
  FairQueue queue{kQuantum};
  std::deque<Customer> customers;
};

TEST_CASE("each level is served twice the share of the next, however many clients it has") {
  Counter counter(GENERATE(range(0, 5)));
  for (std::uint64_t level = 0; level < Priority::kLevels; ++level) {
    for (auto count = 1 + counter.random() % 4; count > 0; --count) {
      counter.join(level, 1 + counter.random() % 16);
    }
  }
  counter.serve(40000);
  std::array<double, Priority::kLevels> served{};
  for (const Customer& customer : counter.customers) {
    served[customer.priority().level] += static_cast<double>(customer.served);
  }
  for (std::size_t level = 1; level < served.size(); ++level) {
    CHECK(served[level] / served[level - 1] == Approx(2).epsilon(0.06));
  }
}

TEST_CASE("clients of one level get equal service, whatever they ask and however large") {
  Counter counter(GENERATE(range(0, 10)));
  for (int index = 0; index < 6; ++index) counter.join(3, 1 + counter.random() % 512);
  for (int epoch = 0; epoch < 20; ++epoch) {
    for (Customer& customer : counter.customers) counter.queue.ask(customer, counter.random() % 99);
    counter.queue.end_epoch();
    counter.serve(200);
    const auto [least, most] = std::ranges::minmax(counter.customers, {}, &Customer::served);
    REQUIRE(most.served - least.served <= kQuantum + 512);
  }
}

TEST_CASE("within a level, whoever asked for less in the last epoch goes first") {
  Counter counter(GENERATE(range(0, 10)));
  for (int index = 0; index < 10; ++index) counter.join(5);
  for (int epoch = 0; epoch < 3; ++epoch) {
    std::vector<Customer*> order;
    for (Customer& customer : counter.customers) order.push_back(&customer);
    std::ranges::shuffle(order, counter.random);
    // The first asks for nothing, so whatever it asked for earlier must be forgotten.
    for (std::size_t rank = 1; rank < order.size(); ++rank) counter.queue.ask(*order[rank], rank);
    counter.queue.end_epoch();
    for (Customer* customer : order) counter.queue.add(*customer);
    for (Customer* customer : order) REQUIRE(&counter.serve_once() == customer);
    CHECK(counter.queue.next() == nullptr);
  }
}

TEST_CASE("the greediest client of the lowest level is served while others keep arriving") {
  Counter counter(GENERATE(range(0, 5)));
  Customer& last = counter.join(0);
  counter.queue.ask(last, 1000000);
  counter.queue.end_epoch();
  for (std::uint64_t level = 0; level < Priority::kLevels; ++level) counter.join(level);
  // One turn in 255 is its level's, and there it waits for a quantum of each of two others.
  const int longest_wait = 255 * static_cast<int>(2 * kQuantum + 2);
  for (int waited = 0, turn = 0; turn < 4 * longest_wait; ++turn) {
    Customer& customer = counter.serve_once();
    waited = &customer == &last ? 0 : waited + 1;
    if (waited > longest_wait) FAIL("it starved");
    const bool replaced = &customer != &last && counter.random() % 2 == 0;
    if (replaced) {
      counter.join(customer.priority().level);
    } else {
      counter.queue.add(customer);
    }
  }
  CHECK(last.served >= kQuantum);
}

TEST_CASE("a client saves up nothing by being idle, and owes nothing for having been alone") {
  Counter counter(0);
  Customer& busy = counter.join(3);
  Customer& idle = counter.join(GENERATE(3, 4));
  counter.serve(100);
  counter.queue.remove(idle);
  counter.serve(10000);
  busy.served = idle.served = 0;
  counter.queue.add(idle);
  counter.serve(3000);
  const double expected = idle.priority() == busy.priority() ? 1500 : 2000;
  CHECK(static_cast<double>(idle.served) == Approx(expected).margin(kQuantum));
}

TEST_CASE("grants fit the total, and favour higher levels and then smaller appetites") {
  std::mt19937_64 random(GENERATE(range(0, 50)));
  std::vector<RequestDemand> hosts(1 + random() % 12);
  std::uint32_t wanted = 0;
  for (RequestDemand& host : hosts) {
    host = {Priority::clamped(2 + random() % 3), static_cast<std::uint32_t>(random() % 80)};
    wanted += host.requests;
  }
  const std::uint32_t total = 256;
  const std::vector<std::uint32_t> grants = grant_requests(total, hosts);
  std::uint32_t used = 0;
  for (std::size_t one = 0; one < hosts.size(); ++one) {
    REQUIRE(grants[one] >= 1);
    used += std::min(grants[one], hosts[one].requests);
    for (std::size_t other = 0; other < hosts.size(); ++other) {
      if (hosts[other].priority != hosts[one].priority || grants[one] >= hosts[one].requests)
        continue;
      REQUIRE(grants[other] <= grants[one] + 1);
      if (hosts[other].requests > hosts[one].requests) REQUIRE(grants[other] <= grants[one]);
    }
  }
  CHECK(used == std::min(wanted, total));

  const std::array greedy{RequestDemand{{2}, 999}, RequestDemand{{3}, 999},
                          RequestDemand{{4}, 999}};
  CHECK(grant_requests(70, greedy) == std::vector<std::uint32_t>{10, 20, 40});
}

TEST_CASE("a priority is one digit from 0 to 7") {
  CHECK(parse_priority("0").level == 0);
  CHECK(parse_priority(" 7\r").level == 7);
  CHECK_THROWS_WITH(parse_priority(GENERATE("", "8", "-1", "10", "high", "3.5")),
                    Catch::Contains("from 0, the lowest, to 7"));
}

}  // namespace
}  // namespace far
