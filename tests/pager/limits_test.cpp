// What one user's processes can take of a pager, whatever they write into their Channels.

#include "tests/pager/scripted_host.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using fuzz::space_of;
using testing::Host;
using testing::kHeap;

constexpr std::uint32_t kGreedy = 60001;
constexpr std::uint32_t kModest = 60002;

Limits limit_on(Resource resource, std::uint64_t limit) {
  Limits limits;
  limits[Resource::connections] = 100;
  limits[resource] = limit;
  return limits;
}

TEST_CASE("past the limit a connection is refused, and past twice the limit a fork waits") {
  Host host(limit_on(Resource::connections, 2));
  Process& other = host.start(kGreedy);
  Process& parent = host.start(kGreedy);
  CHECK_THROWS_WITH(host.start(kGreedy), Catch::Contains("--user-connections"));
  space_of(parent).messages.assign(3, {.kind = UserfaultMessage::Kind::fork});
  host.poll(parent);
  CHECK(parent.job.processes() == 3);
  CHECK_NOTHROW(host.start(kModest));

  host.pager.drop(other);
  host.poll(parent);
  CHECK(parent.job.processes() == 4);
}

constexpr std::string_view kShortLines = R"(section = [{ name = "default", line = "256" }])";

/// Gathers lines that it has not had, from the pages that Host::grow() touched first.
void gather_more(Host& host, Process& process, PageNumber first, std::size_t batches) {
  auto& area = *reinterpret_cast<shim::LineArea*>(space_of(process).line_area().data());
  shim::RowBox& box = area.boxes.back();
  for (std::uint64_t batch = 0; batch < batches; ++batch) {
    box.kind = shim::RowBox::Kind::gather;
    box.count = 256;
    for (std::uint64_t row = 0; row < box.count; ++row) {
      box.pieces.at(row) = {(first + Pages{16 * (row + 1)}).address() + batch % 16 * 256, 256};
    }
    area.post(box);
    do {
      area.caches.front().growth_done = area.caches.front().growth_asked.load();
      if (process.fence.has_task()) space_of(process).finish_task(shim::Outcome::moved, 1);
      host.poll(process);
    } while (box.state != shim::RowBox::done);
  }
}

TEST_CASE("a user's caches of short lines stop at the limit, and root's do not") {
  constexpr Pages kLimit{64};
  Host host(limit_on(Resource::line_cache_pages, kLimit.count));
  for (const std::uint32_t user : {kGreedy, kGreedy, 0U}) {
    const PageNumber first = host.next;
    Process& process = host.start(user, mib(1), kShortLines);
    host.grow(process, 1000);
    gather_more(host, process, first, 64);
    CHECK(process.job.line_caches() > kLimit / 2);
    CHECK((process.job.line_caches() <= kLimit) == (user != 0));
    CHECK((process.job.quota.report_on(Resource::line_cache_pages).find("--user-lines") !=
           std::string::npos) == (user != 0));
    host.pager.drop(process);
  }
}

TEST_CASE("a job with short lines goes on when its user may evict just one more chunk") {
  Host host(limit_on(Resource::remote_pages, kChunkPages.count));
  Process& process =
      host.start(kGreedy, mib(9),
                 R"(section = [{ name = "default", line = "2M" }, { name = "b", line = "64" }])");
  for (std::uint64_t chunk = 0; chunk < 8; ++chunk) {
    space_of(process).fault(kHeap.first + kChunkPages * chunk);
    for (int round = 0; round < 200 && (round == 0 || Faults::has_work(process)); ++round) {
      if (process.fence.has_task()) space_of(process).finish_task(shim::Outcome::moved, 1);
      host.poll(process);
    }
    REQUIRE(!Faults::has_work(process));
  }
  CHECK(process.pages.remote() == kChunkPages);
}

TEST_CASE("all users together leave room for root") {
  Host host(limit_on(Resource::jobs, 2), limit_on(Resource::jobs, 3));
  for (const std::uint32_t user : {kGreedy, kGreedy, kModest}) host.start(user);
  CHECK_THROWS_WITH(host.start(kModest), Catch::Contains("all users together"));
  CHECK_NOTHROW(host.start(0));
}

TEST_CASE("at the limit on tables a process goes on in local memory, and can free them") {
  Host host(limit_on(Resource::table_bytes, 10 * Process::kChunkTableSize));
  Process& process = host.start(kGreedy, gib(1));
  for (std::uint64_t chunk = 0; chunk < 30; ++chunk) {
    space_of(process).fault(kHeap.first + kChunkPages * chunk);
    host.poll(process);
  }
  CHECK(!Faults::has_work(process));
  CHECK(process.pages.chunk_count() == 10);
  CHECK_THROWS(host.start(kGreedy));

  space_of(process).messages.push_back({.kind = UserfaultMessage::Kind::unmap,
                                        .words = {kHeap.first.address(), kHeap.end.address()}});
  host.poll(process);
  CHECK_NOTHROW(host.start(kGreedy));
}

TEST_CASE("past its share of the state directory a process pages and forks, and is saved later") {
  Host host(limit_on(Resource::state_bytes, Mirror::bytes_for(1, 4)));
  Process& parent = host.start(kGreedy);
  const std::string& warning = parent.job.quota.report_on(Resource::state_bytes);
  host.grow(parent, 20);
  CHECK(parent.mirror.is_saved());
  host.grow(parent, 600);
  CHECK(parent.pages.remote() > kChunkPages * 5);
  CHECK_FALSE(parent.mirror.is_saved());
  CHECK_THAT(warning, Catch::Contains("--state-dir"));
  CHECK(host.start(kModest).mirror.is_saved());

  if (parent.fence.has_task()) space_of(parent).finish_task(shim::Outcome::moved, 1);
  space_of(parent).messages.push_back({.kind = UserfaultMessage::Kind::fork});
  host.poll(parent);
  REQUIRE(parent.job.processes() == 2);
  host.pager.drop(*host.pager.processes().all().back());

  space_of(parent).messages.push_back({.kind = UserfaultMessage::Kind::unmap,
                                       .words = {kHeap.first.address(), kHeap.end.address()}});
  for (int round = 0; round < 3000; ++round) {
    if (parent.fence.has_task()) space_of(parent).finish_task(shim::Outcome::moved, 1);
    host.poll(parent);
  }
  CHECK(parent.mirror.is_saved());
  CHECK(warning.empty());
}

TEST_CASE("the pager serves a busy job of low priority less, unless fairness is off") {
  const bool fair = GENERATE(true, false);
  Host host({}, {}, fair);
  std::array processes{&host.start(0, gib(1), {}, 7), &host.start(0, gib(1), {}, 0)};
  for (std::uint64_t round = 0; round < 400; ++round) {
    for (Process* process : processes) {
      if (!Faults::has_work(*process)) space_of(*process).fault(kHeap.first + Pages{round * 64});
      host.pager.on_readable(process->id);
    }
    host.poll(*processes[0]);
  }
  const auto faults = [](const Process* process) {
    return process->job.sections[0].counters.faults;
  };
  CHECK(faults(processes[0]) == 400);
  CHECK(faults(processes[1]) > 10);
  CHECK((faults(processes[1]) < 100) == fair);
}

TEST_CASE("mappings past the limit on regions stay local") {
  Host host(limit_on(Resource::regions, 5));
  Process& process = host.start(kGreedy);
  for (std::uint64_t page = 2; page < 40; page += 2) {
    host.ask(process, {.kind = shim::Request::Kind::track,
                       .range = PageRange::of(PageNumber{page}, Pages{1})});
  }
  CHECK(process.regions.size() == 5);
  CHECK_THAT(process.job.quota.report_on(Resource::regions), Catch::Contains("--user-regions"));
}

TEST_CASE("a process that claims pages it does not have cannot fill fard's memory") {
  Host host(limit_on(Resource::table_bytes, mib(6).count));
  Process& liar = host.start(kGreedy);
  host.ask(liar, {.kind = shim::Request::Kind::track_populated,
                  .range = PageRange::of(kHeap.end, kHeap.size())});
  for (int round = 0; round < 20; ++round) {
    std::ranges::fill(liar.channel()->outbox, std::byte{1});
    liar.channel()->task.state = shim::Task::State::done;
    host.poll(liar);
  }
  // A survey covers 512 chunks, and the second takes it past the limit.
  CHECK(liar.pages.chunk_count() == 1024);
  CHECK_THROWS_WITH(host.start(kGreedy), Catch::Contains("--user-tables"));

  Process& other = host.start(kModest);
  host.grow(other, 300);
  CHECK(other.pages.remote() > Pages{});
  host.pager.drop(liar);
  CHECK_NOTHROW(host.start(kGreedy));
}

TEST_CASE("evictors that never finish keep no slots from other jobs") {
  Host host(limit_on(Resource::jobs, 100));
  for (int count = 0; count < 10; ++count) {
    Process& silent = host.start(kGreedy);
    host.ask(silent, {.kind = shim::Request::Kind::track_populated,
                      .range = PageRange::of(kHeap.end, kChunkPages * 4)});
    std::ranges::fill(silent.channel()->outbox, std::byte{1});
    silent.channel()->task.state = shim::Task::State::done;
    for (int round = 0; round < 200; ++round) {
      host.poll(silent);
      if (silent.fence.has_task()) silent.channel()->task.state = shim::Task::State::running;
    }
  }
  CHECK(host.pager.holdings().promised_slots > to_pages(mib(30)));
  Process& other = host.start(kModest);
  host.grow(other, 600);
  CHECK(other.pages.remote() > to_pages(mib(2)));
}

TEST_CASE("a user whose pages cannot go in leaves buffers for others") {
  constexpr std::string_view kLargeLines = "[[section]]\nname = 'default'\nline = '2M'\n";
  Host host(limit_on(Resource::jobs, 100));
  Process& blocked = host.start(kGreedy, gib(1));
  space_of(blocked).answer = {EAGAIN};
  for (std::uint64_t chunk = 0; chunk < 1000; ++chunk) {
    space_of(blocked).fault(kHeap.first + kChunkPages * chunk);
  }
  for (int round = 0; round < 100; ++round) host.poll(blocked);
  CHECK(host.pager.holdings().transfers > 500);

  Process& other = host.start(kModest, mib(16), kLargeLines);
  host.grow(other, 3);
  CHECK(other.job.resident() > Pages{});
}

}  // namespace
}  // namespace far
