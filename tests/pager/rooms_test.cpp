// The rules that the pager's rooms share: the fence, the order of the queue, and the budget.

#include "tests/pager/scripted_host.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using fuzz::space_of;

/// A process with a budget of 1 MiB, and several times that on the node.
struct Paging {
  Paging() {
    host.grow(process, 1000);
    run(100);
    process.pages.for_each_slot(kUserSpace, [&](PageNumber page, const PageEntry& entry) {
      if (entry.remote()) remote.push_back(only(page));
    });
    REQUIRE(remote.size() > 1000);
  }

  void run(int rounds) {
    for (; rounds > 0; --rounds) {
      if (process.fence.has_task()) space_of(process).finish_task(shim::Outcome::moved, 1);
      host.poll(process);
    }
  }

  testing::Host host;
  Process& process = host.start(0);
  std::vector<PageRange> remote;
};

TEST_CASE(
    "nothing is read while a page moves, and no page moves while the tables are in question") {
  const std::unique_ptr<AddressSpace> space = std::make_unique<fuzz::ScriptedSpace>();
  auto& kernel = static_cast<fuzz::ScriptedSpace&>(*space);
  kernel.connect();
  ProcessRecord record{};
  EventFence fence(space, record);
  const auto may_read = [&] { return fence.begin_read() && (fence.end_read(false), true); };
  REQUIRE((may_read() && fence.may_copy_in() && fence.may_post_task()));

  SECTION("a task") {
    const bool is_inherited = GENERATE(false, true);
    using Answer = shim::MoveLock::Answer;
    shim::MoveLock& evictor = kernel.channel()->task.lock;
    record.has_task = true;
    fence.set_inherited_victims(is_inherited);
    CHECK((may_read() && !fence.may_post_task() && fence.may_copy_in()));
    CHECK(fence.may_fetch() == !is_inherited);
    REQUIRE(evictor.begin_move() == Answer::move);
    CHECK_FALSE(fence.begin_read());
    CHECK(evictor.end_move());
    CHECK(evictor.begin_move() == Answer::wait);
    REQUIRE(fence.begin_read());
    const bool found_event = GENERATE(false, true);
    fence.end_read(found_event);
    CHECK(evictor.begin_move() == (found_event ? Answer::give_up : Answer::move));
    record.has_task = false;
    fence.set_inherited_victims(false);
  }
  SECTION("a mover's copy") {
    fence.on_copy_posted();
    CHECK((!may_read() && fence.may_copy_in() && fence.may_post_task()));
    fence.on_copy_ended();
  }
  SECTION("an event under way") {
    kernel.answer = {EAGAIN};
    CHECK_FALSE(fence.poison(PageNumber{1}).ok());
    CHECK_FALSE(fence.reopen());
    CHECK((may_read() && !fence.may_copy_in() && !fence.may_post_task()));
    kernel.answer = {};
    CHECK(fence.reopen());
  }
  SECTION("tables that are behind, in a race, or a new child's") {
    const int cause = GENERATE(0, 1, 2);
    fence.set_backlog({0, cause == 0 ? 1U : 0U});
    record.changes.count = cause == 1 ? 1 : 0;
    record.unchecked = cause == 2;
    CHECK((!fence.may_serve() && !fence.may_copy_in() && !fence.may_post_task()));
    fence.set_backlog({});
    record = {};
  }
  CHECK((may_read() && fence.may_fetch() && fence.may_post_task()));
}

TEST_CASE("a miss is served while the evictor is in the middle of a task") {
  Paging paging;
  Process& process = paging.process;
  WorkQueue::add(process, WorkQueue::Action::evict, only(paging.host.next));
  paging.host.poll(process);
  REQUIRE(process.fence.has_task());
  process.channel()->task.state = shim::Task::State::running;

  const PageNumber page = paging.remote.front().first;
  space_of(process).fault(page);
  for (int round = 0; round < 20; ++round) paging.host.poll(process);
  CHECK(process.pages.find(page)->local());
  CHECK(process.fence.has_task());
}

TEST_CASE("what a stream needs is fetched before what a hint asked for earlier") {
  Paging paging;
  Process& process = paging.process;
  process.job.trace = std::make_unique<TraceLog>();
  WorkQueue::add(process, WorkQueue::Action::fetch, paging.remote[0]);
  WorkQueue::prefetch(process, paging.remote[500], 0);
  paging.run(20);

  const auto trace = std::make_unique<shim::Trace>();
  process.job.trace->take(*trace);
  std::vector<PageRange> fetched;
  for (const shim::TraceEvent& event : std::span(trace->events).first(trace->count)) {
    if (event.kind == Traced::prefetched) fetched.push_back(event.range);
  }
  CHECK((fetched == std::vector{paging.remote[500], paging.remote[0]}));
}

TEST_CASE("markers that fill a share make way for a fault, within the budget") {
  Paging paging;
  Process& process = paging.process;
  const Job& job = process.job;
  for (const PageRange page : std::span(paging.remote).first(job.budget().count)) {
    WorkQueue::prefetch(process, page, 0, true);
  }
  paging.run(200);
  REQUIRE(job.shares.front().incoming() == job.budget());

  space_of(process).fault(paging.remote.back().first);
  paging.run(20);
  CHECK_FALSE(Faults::has_work(process));
  CHECK(job.peak() == job.budget());
}

TEST_CASE("a mapping that grows up to pages in doubt leaves them in doubt") {
  testing::Host host;
  Process& process = host.start(0);
  const PageRange gap = PageRange::of(testing::kHeap.first + Pages{10}, Pages{10});
  const PageRange doubted = PageRange::of(gap.end, Pages{10});
  process.regions.erase(gap);
  process.mirror.edit()->has_undecidable_regions = true;
  process.regions.assign(doubted, {.undecidable = true});

  // The kernel says that all three are one mapping.
  space_of(process).fault(gap.first);
  host.poll(process);
  REQUIRE(process.regions.find(gap.end - Pages{1}) != nullptr);
  CHECK_FALSE(process.is_undecidable(gap));
  CHECK(process.is_undecidable(doubted));
}

TEST_CASE("a new budget resizes the sections without reading the config's text again") {
  testing::Host host;
  Job& job = host.start(0, mib(8), "[[section]]\nname = 'quarter'\nsize = '25%'\n").job;
  host.tables.jobs[job.index].hello.config.assign("this is no TOML");
  host.pager.set_budget(job, mib(32));
  CHECK(job.sections[1].share.limit() == to_pages(mib(8)));
  job.resize(mib(16));
  CHECK(job.sections[1].share.limit() == to_pages(mib(4)));
  CHECK(job.sections[0].share.limit() == to_pages(mib(12)));
}

}  // namespace
}  // namespace far
