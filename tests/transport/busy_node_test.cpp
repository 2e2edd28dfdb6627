// How a TCP node that cannot keep up shares itself among hosts.

#include <map>

#include "tests/support/catch.h"
#include "tests/transport/rig.h"
#include "transport/tcp/service.h"

namespace far::transport::test {
namespace {

/// A node that is the bottleneck: it runs on the hosts' thread, and they take all that it sends
/// before its next step. It has a clock of its own.
class BusyNode {
 public:
  /// Keeps so many requests waiting.
  struct Load {
    Operation operation = Operation::prefetch_read;
    Pages size{32};
    int depth = 16;
  };

  BusyNode() { driver_->add_memory(local_.bytes(), Driver::Access::target); }

  void add_session(Tenant tenant, Load load) {
    const std::uint64_t session = users_.size() + 1;
    service_.open_session(session, {}, tenant);
    service_.expose(session, 1, slab_.bytes());
    auto link = driver_->connect(
        {.host = "127.0.0.1", .port = service_.port(), .session = session, .epoch = 1});
    while (link->state() == Link::State::connecting) step();
    users_.push_back({std::move(link), load, tenant.host});
  }

  /// How many requests of each host end, among the next `total`.
  std::map<std::uint64_t, double> serve(int total) {
    for (std::size_t user = 0; user < users_.size(); ++user) {
      for (int& left = users_[user].load.depth; left > 0; --left) submit(user);
    }
    for (left_ = total; left_ > 0;) step();
    return std::exchange(served_, {});
  }

  Instant now = Clock::now();
  Duration step_time{};

 private:
  struct User {
    std::unique_ptr<Link> link;
    Load load;
    std::uint64_t host;
  };

  void submit(std::size_t index) {
    const User& user = users_[index];
    const Extent extent{{.id = 1}, {}, user.load.size, local_.data()};
    if (!user.link->submit(user.load.operation, {&extent, 1}, index)) FAIL("not queued");
  }

  void step() {
    ring_.turn();
    service_.scheduler().serve(now += step_time);
    std::array<Completion, 32> completions;
    for (int round = 0; round < 3; ++round) {
      for (const Completion& done : std::span(completions).first(driver_->poll(completions))) {
        ++served_[users_[done.tag].host];
        --left_;
        submit(done.tag);
      }
    }
  }

  Mapping slab_ = Mapping::anonymous(kib(128));
  Mapping local_ = Mapping::anonymous(kib(128));
  tcp::Ring ring_;
  tcp::Service service_{ring_, options_for(Kind::tcp)};
  std::unique_ptr<Driver> driver_ = make_driver(Kind::tcp);
  std::vector<User> users_;
  std::map<std::uint64_t, double> served_;
  int left_ = 0;
};

}  // namespace

TEST_CASE("a busy node serves each host twice the share of one a level below") {
  const Operation operation = GENERATE(Operation::prefetch_read, Operation::write);
  BusyNode node;
  for (const std::uint64_t level : {2, 3, 4}) {
    node.add_session({level, Priority::clamped(level)}, {operation});
  }
  auto served = node.serve(350);
  CAPTURE(operation);
  CHECK(served[3] / served[2] == Approx(2).epsilon(0.2));
  CHECK(served[4] / served[3] == Approx(2).epsilon(0.2));
}

TEST_CASE("more sessions earn a host no more of a busy node") {
  BusyNode node;
  node.add_session({1}, {});
  for (int count = 0; count < 4; ++count) node.add_session({2}, {});
  auto served = node.serve(150);
  CHECK(served[2] / served[1] == Approx(1).epsilon(0.2));
}

TEST_CASE(
    "at a busy node, a host that asks for little passes those of its level that ask for much") {
  BusyNode node;
  node.add_session({0}, {Operation::demand_read, Pages{1}, 1});
  for (std::uint64_t host = 1; host <= 8; ++host) node.add_session({host}, {});
  node.serve(30);
  node.now += std::chrono::milliseconds(100);
  auto served = node.serve(200);
  // In order of arrival, each of its requests would wait for one of every other host.
  CHECK(served[0] > 2.5 * served[1]);
}

TEST_CASE("hosts of the lowest priority are not kept waiting long, nor take over the node") {
  BusyNode node;
  node.add_session({0, Priority::highest()}, {});
  for (std::uint64_t host = 1; host <= 6; ++host) node.add_session({host, Priority{0}}, {});
  const int step_us = GENERATE(250, 20'000);
  node.step_time = std::chrono::microseconds(step_us);
  auto served = node.serve(240);
  // By weight alone, each would get one turn in 774.
  for (std::uint64_t host = 1; host <= 6; ++host) CHECK(served[host] >= 4);
  CHECK(served[0] >= (step_us == 250 ? 180 : 100));
}

}  // namespace far::transport::test
