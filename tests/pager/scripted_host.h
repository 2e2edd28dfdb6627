#pragma once

#include "base/log.h"
#include "client/pager/pager.h"
#include "tests/fuzz/scripted_space.h"
#include "tests/store/simulated_cluster.h"

namespace far::testing {

inline constexpr PageRange kHeap = PageRange::of(PageNumber{1U << 20U}, to_pages(gib(1024)));

/// A pager on a simulated node, whose processes do only what a test has them do.
struct Host {
  explicit Host(const Limits& each = {}, const Limits& all = {}, bool is_fair = true)
      : accounts(each, all), fair(is_fair) {
    log::start("fard", log::Level::error);
    store->finish_recovery();
  }

  Process& start(std::uint32_t user, Bytes budget = mib(1), std::string_view config = {},
                 std::uint32_t priority = 3) {
    const auto hello = std::make_unique<shim::Hello>();
    hello->local = budget;
    hello->priority = priority;
    hello->config.assign(config);
    Job& job = pager.jobs().open({user}, *hello, budget);
    Process& process = pager.attach(job, std::make_unique<fuzz::ScriptedSpace>(), PageNumber{1});
    pager.jobs().release(job);
    fuzz::space_of(process).connect(AwayPages::area_size_for(job));
    ask(process, {.kind = shim::Request::Kind::track, .range = kHeap});
    return process;
  }

  void poll(Process& process) {
    pager.on_readable(process.id);
    for (const Instant end = cluster.now() + std::chrono::microseconds(500); cluster.now() < end;)
      cluster.sleep_until(end);
    pager.poll(cluster.now());
  }

  void ask(Process& process, const shim::Request& request) {
    fuzz::space_of(process).request(request);
    poll(process);
  }

  /// Touches new memory, with an evictor that does as it is told.
  void grow(Process& process, std::size_t rounds) {
    for (; rounds > 0; --rounds) {
      if (!Faults::has_work(process)) fuzz::space_of(process).fault(next = next + Pages{16});
      if (process.fence.has_task()) fuzz::space_of(process).finish_task(shim::Outcome::moved, 1);
      poll(process);
    }
  }

  testing::SimulatedCluster cluster{1};
  std::unique_ptr<NodeStore> store =
      (cluster.add_node(mib(512)),
       cluster.open_store({.memnodes = {testing::SimulatedCluster::kName}, .slab_size = mib(2)}));
  Tables tables{{}};
  Accounts accounts;
  bool fair;
  Pager pager{tables, *store, [] { return shim::Token{}; }, {.fair = fair, .accounts = &accounts}};
  PageNumber next = kHeap.first;
};

}  // namespace far::testing
