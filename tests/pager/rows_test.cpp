// What RowServer does at limits that the simulation does not reach.

#include "tests/pager/scripted_host.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using shim::RowBox;
using testing::kHeap;

constexpr std::size_t kLine = 128;

/// A process with 32 pages that are away.
class Rower {
 public:
  Rower() {
    while (process_.pages.remote() < Pages{64}) host_.grow(process_, 1);
    process_.pages.for_each_slot(kHeap, [&](PageNumber page, const PageEntry& entry) {
      if (entry.away() && pages_.size() < 32) pages_.push_back(page);
    });
    REQUIRE(pages_.size() == 32);
  }

  /// Starts a prefetch that the node is slow to answer.
  const RowBox& start_slow_prefetch(Duration slowness) {
    run_while([&] { return host_.store->status().buffered > Pages{}; });
    RowBox& prefetch = area().boxes.front();
    host_.cluster.nodes[0].slowness = slowness;
    post(prefetch, RowBox::Kind::prefetch, kLine);
    for (int round = 0; round < 10; ++round) host_.poll(process_);
    host_.cluster.nodes[0].slowness = {};
    return prefetch;
  }

  /// Asks for the start of each page, and returns how many fard served.
  std::size_t ask(RowBox::Kind kind, std::size_t length) {
    post(box(), kind, length);
    run_while([&] { return box().state != RowBox::done; });
    REQUIRE(box().state == RowBox::done);
    return pages_.size() - std::popcount(box().refused.front());
  }
  RowBox& box() { return area().boxes.back(); }

 private:
  void post(RowBox& any, RowBox::Kind kind, std::size_t length) {
    any.kind = kind;
    any.count = 0;
    for (const PageNumber page : pages_) any.pieces.at(any.count++) = {page.address(), length};
    area().post(any);
  }
  void run_while(const std::function<bool()>& holds) {
    for (int round = 0; round < 10'000 && holds(); ++round) host_.poll(process_);
  }
  shim::LineArea& area() { return AwayPages::of(process_)->area(); }

  testing::Host host_;
  Process& process_ =
      host_.start(1000, mib(1), R"(section = [{ name = "default", line = "128" }])");
  std::vector<PageNumber> pages_;
};

TEST_CASE("a gather that would read much of the log is left to pages") {
  constexpr std::size_t kLength = kPageSize / 2;
  const auto [scatters, served] = GENERATE(std::pair(10, 32U), std::pair(200, 10U));
  Rower rower;
  for (int round = 1; round <= scatters; ++round) {
    rower.box().data.fill(static_cast<std::byte>(round));
    REQUIRE(rower.ask(RowBox::Kind::scatter, kLength) == 32);
  }
  rower.box().data.fill({});
  CHECK(rower.ask(RowBox::Kind::gather, kLine) == served);
  CHECK(std::ranges::count(rower.box().data, static_cast<std::byte>(scatters)) ==
        static_cast<std::ptrdiff_t>(served * kLine));
}

TEST_CASE("a gather waits for an earlier prefetch, unless that is stuck") {
  using namespace std::chrono_literals;
  const auto [slowness, waits] = GENERATE(std::pair(50ms, true), std::pair(2000ms, false));
  Rower rower;
  const RowBox& prefetch = rower.start_slow_prefetch(slowness);
  CHECK(rower.ask(RowBox::Kind::gather, kLine) == 32);
  CHECK((prefetch.state == RowBox::idle) == waits);
}

}  // namespace
}  // namespace far
