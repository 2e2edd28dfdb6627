// When the pager asks an interpreter, for how much, and when it lets the thread go.

#include "tests/pager/scripted_host.h"
#include "tests/support/catch.h"

namespace far {
namespace {

using namespace std::chrono_literals;
using fuzz::space_of;
using runahead::Request;

struct ScriptedInterpreter final : Interpreter {
  std::optional<runahead::Registers> registers_of(std::uint32_t, PageNumber) override {
    return runahead::Registers{.instruction = 1};
  }
  bool ask(const Request& request) override {
    requests.push_back(request);
    if (on_ask) on_ask(request);
    return true;
  }
  bool hear(runahead::Findings& findings) override {
    if (said.empty()) return false;
    findings = said.front();
    said.pop_front();
    return true;
  }
  runahead::PresenceTable* presence() override { return nullptr; }
  void release_unused() override {}

  /// Answers the latest request.
  void say(const std::vector<PageNumber>& pages, runahead::Ending ending = {}) {
    const runahead::Findings empty{.run = requests.back().run, .ending = ending};
    said.push_back(empty);
    for (const PageNumber page : pages) {
      if (said.back().count == empty.pages.size()) said.push_back(empty);
      said.back().pages.at(said.back().count++) = page;
    }
    said.back().is_last = 1;
  }

  std::vector<Request> requests;
  std::function<void(const Request&)> on_ask;
  std::deque<runahead::Findings> said;
};

/// One thread that is to touch, in a random order, thousands of pages that are all on the node.
/// The pager is polled only when it has asked to be, or has been told something.
struct Reader {
  explicit Reader(Bytes budget = mib(16), std::string_view config = {})
      : process(host.start(0, mib(1), config)) {
    pages = evict_new_pages(1500);
    host.pager.set_budget(process.job, budget);
    space_of(process).its_interpreter = &interpreter;
  }

  std::vector<PageNumber> evict_new_pages(std::size_t rounds) {
    const PageNumber first = host.next + Pages{16};
    host.grow(process, rounds);
    for (const Instant end = now() + 50ms; now() < end;) step();
    std::vector<PageNumber> remote;
    process.pages.for_each_slot({first, host.next}, [&](PageNumber page, const PageEntry& entry) {
      if (entry.remote()) remote.push_back(page);
    });
    std::ranges::shuffle(remote, std::mt19937(1));
    return remote;
  }

  Instant now() const { return host.cluster.now(); }
  bool is_local(PageNumber page) const { return process.pages.find(page)->local(); }
  /// One of a run's pages may be left out, to test it.
  bool have_arrived(const std::vector<PageNumber>& named) const {
    return std::ranges::count_if(named, [&](PageNumber page) { return !is_local(page); }) <= 1;
  }
  bool is_asleep() const { return space_of(process).awaited.contains(pages.at(place)); }
  /// Those that the thread will miss, from the one that it waits for.
  std::vector<PageNumber> next_misses(std::size_t count) const {
    std::vector<PageNumber> misses;
    for (std::size_t each = place; misses.size() < count; ++each) {
      if (!is_local(pages.at(each))) misses.push_back(pages[each]);
    }
    return misses;
  }

  void step() {
    const bool has_task = process.fence.has_task();
    if (has_task) space_of(process).finish_task(shim::Outcome::moved, 1);
    if (has_task) host.pager.on_nudge(process.id);
    if (!interpreter.said.empty()) host.pager.on_findings(process.id);
    const bool has_news = has_task || !interpreter.said.empty() || !host.store->prepare_to_sleep();
    host.cluster.sleep_until(
        has_news ? now() : std::min(host.pager.next_deadline(), host.store->next_deadline()));
    host.pager.poll(now());
  }
  void begin_miss() {
    while (is_local(pages.at(place))) ++place;
    space_of(process).fault(pages[place]);
    host.pager.on_readable(process.id);
    host.pager.poll(now());
  }
  /// Returns how long that took.
  Duration sleep() {
    const Instant start = now();
    while (is_asleep()) {
      if (now() - start > 10s) FAIL("the thread is never woken");
      step();
    }
    return now() - start;
  }
  /// Returns whether one did start, with the thread asleep.
  bool miss_until_a_run_starts() {
    const std::size_t before = interpreter.requests.size();
    for (int misses = 0; misses < 500; ++misses, sleep()) {
      begin_miss();
      if (interpreter.requests.size() > before) return true;
    }
    return false;
  }
  /// The most that a first pass is asked for, once an interpreter has long been right.
  std::uint32_t settled_depth() {
    interpreter.on_ask = [&](const Request& request) {
      interpreter.say(next_misses(request.most_pages), {.was_cut_short = 1});
    };
    for (int run = 0; run < 8; ++run, sleep()) REQUIRE(miss_until_a_run_starts());
    return std::ranges::max(interpreter.requests, {}, &Request::most_pages).most_pages;
  }

  ScriptedInterpreter interpreter;
  testing::Host host;
  Process& process;
  std::vector<PageNumber> pages;
  std::size_t place = 0;
};

TEST_CASE("a thread is held until the pages that its run names are in") {
  Reader reader;
  REQUIRE(reader.miss_until_a_run_starts());
  while (!reader.is_local(reader.pages[reader.place])) reader.step();
  REQUIRE(reader.is_asleep());
  const std::vector<PageNumber> named = reader.next_misses(10);
  reader.interpreter.say(named);
  reader.sleep();
  CHECK(reader.have_arrived(named));
  CHECK(reader.process.job.sections[0].counters.runahead_runs == 1);
  CHECK(reader.process.job.sections[0].counters.runahead_pages >= Pages{named.size() - 1});
}

TEST_CASE("a held thread is woken by its deadline if the interpreter never finishes") {
  Reader reader;
  REQUIRE(reader.miss_until_a_run_starts());
  if (GENERATE(false, true)) {
    reader.interpreter.say(reader.next_misses(5));
    reader.interpreter.said.back().is_last = 0;
  }
  CHECK(reader.sleep() < 50ms);
  CHECK(reader.is_local(reader.pages[reader.place]));

  // What comes after that is ignored.
  const std::vector<PageNumber> late{reader.pages.back(), reader.pages[reader.pages.size() - 2]};
  reader.interpreter.say(late);
  for (const Instant end = reader.now() + 10ms; reader.now() < end;) reader.step();
  CHECK_FALSE((reader.is_local(late[0]) || reader.is_local(late[1])));
}

TEST_CASE("a thread whose page comes after the deadline is woken by its page") {
  Reader reader;
  reader.interpreter.on_ask = [&](const Request&) {
    testing::SimulatedCluster::stop(reader.host.cluster.nodes[0]);
  };
  REQUIRE(reader.miss_until_a_run_starts());
  reader.host.cluster.later([&] { reader.host.cluster.resume(reader.host.cluster.nodes[0]); },
                            100ms);
  // An early wake would only have it fault again.
  while (!reader.is_local(reader.pages[reader.place])) {
    space_of(reader.process).awaited.insert(reader.pages[reader.place]);
    reader.step();
  }
  CHECK_FALSE(reader.is_asleep());
}

TEST_CASE("a section with prefetch = \"none\" starts no run, and gets no page from another's") {
  Reader reader(mib(16), "[[section]]\nname = 'plain'\nprefetch = 'none'\n");
  Process& process = reader.process;
  space_of(process).its_interpreter = nullptr;
  const PageRange plain = PageRange::of(testing::kHeap.end, to_pages(gib(1)));
  reader.host.ask(process, {.kind = shim::Request::Kind::track, .section = 1, .range = plain});
  reader.host.next = plain.first;
  reader.host.pager.set_budget(process.job, mib(1));
  const std::vector<PageNumber> its_pages = reader.evict_new_pages(1500);
  reader.host.pager.set_budget(process.job, mib(16));
  space_of(process).its_interpreter = &reader.interpreter;
  const Section& section = process.job.sections[1];
  REQUIRE(section.config.prefetch == "none");

  SECTION("its own misses") {
    reader.pages = its_pages;
    CHECK_FALSE(reader.miss_until_a_run_starts());
  }
  SECTION("another's run") {
    REQUIRE(reader.miss_until_a_run_starts());
    const std::vector<PageNumber> others = reader.next_misses(5);
    reader.interpreter.say({its_pages[0], others[1], its_pages[1], others[2], others[3]});
    reader.sleep();
    CHECK(reader.have_arrived({others[1], others[2], others[3]}));
    CHECK(section.counters.fetched == Pages{});
  }
  CHECK(section.counters.runahead_pages == Pages{});
}

TEST_CASE("late word of findings does nothing to a process that has no interpreter") {
  Reader reader;
  space_of(reader.process).its_interpreter = nullptr;
  reader.host.pager.on_findings(reader.process.id);
  reader.begin_miss();
  reader.sleep();
  CHECK(reader.is_local(reader.pages[reader.place]));
}

TEST_CASE("a process that declines runahead is never held") {
  Reader reader;
  reader.process.channel()->declines_runahead = 1;
  CHECK_FALSE(reader.miss_until_a_run_starts());
}

TEST_CASE("a run looks further ahead on a slower link, as far as the budget allows") {
  const auto depth = [](Bytes budget, Duration slowness) {
    Reader reader(budget);
    reader.host.cluster.nodes[0].slowness = slowness;
    return reader.settled_depth();
  };
  const std::uint32_t slow = depth(gib(1), 500us);
  CHECK(depth(gib(1), {}) < slow);
  const std::uint32_t cramped = depth(mib(4), 500us);
  CHECK(cramped < slow);
  CHECK(cramped <= to_pages(mib(4)).count / 8);
}

TEST_CASE("a run fetches nothing for which its share has no room") {
  Reader reader;
  REQUIRE(reader.miss_until_a_run_starts());
  const Section& section = reader.process.job.sections[0];
  section.share.withhold(section.share.limit());
  reader.interpreter.say(reader.next_misses(10));
  CHECK(reader.sleep() < 50ms);
  CHECK(section.counters.runahead_pages == Pages{});
}

TEST_CASE("a later pass is asked for only once the pages have arrived, and not for ever") {
  Reader reader;
  reader.host.cluster.nodes[0].slowness = 200us;
  std::vector<PageNumber> named;
  reader.interpreter.on_ask = [&](const Request& request) {
    CHECK(request.pass + 1 == reader.interpreter.requests.size());
    CHECK(reader.is_asleep());
    CHECK(reader.have_arrived(named));
    CHECK((request.pass == 0 || reader.is_local(reader.pages[reader.place])));
    named = reader.next_misses(6);
    reader.interpreter.say(named, {.leads_on = 1});
  };
  REQUIRE(reader.miss_until_a_run_starts());
  CHECK(reader.sleep() < 50ms);
  CHECK(reader.interpreter.requests.size() >= 3);
}

}  // namespace
}  // namespace far
