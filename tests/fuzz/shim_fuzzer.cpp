// What fard reads from a program: its packets, its config, and whatever it writes into its Channel,
// among any events of its kernel. fard may refuse, but must not crash or keep anything. The sockets
// that carry the packets are not here, but in tests/system/test_users.py and test_bad_input.py.

#include "base/log.h"
#include "client/daemon/admission/user_rules.h"
#include "client/daemon/budgets/job_budgets.h"
#include "client/pager/pager.h"
#include "tests/fuzz/scripted_space.h"
#include "tests/store/simulated_cluster.h"

namespace far::fuzz {
namespace {

using namespace std::chrono_literals;
using EventKind = UserfaultMessage::Kind;

constexpr std::uint32_t kUser = 1000;
constexpr PageRange kHeap = PageRange::of(PageNumber{1U << 20U}, kChunkPages * 8);
constexpr std::size_t kMostProcesses = 4;

Milestone packet_accepted("a packet is accepted");
Milestone job_refused("a job is refused");
Milestone job_opened("a job is opened");
Milestone child_adopted("a forked child is adopted");
Milestone pages_evicted("pages are evicted");

template <typename Message>
void check_packet(std::span<const std::byte> packet) {
  Message message;
  if (!shim::decode(packet, message)) return;
  packet_accepted.reach();
  insist(std::ranges::equal(shim::encode(message), packet), "a packet is taken whole");
}

/// Few inputs have a packet's header and length, so each also spoils the end of a real one.
template <typename Message>
void check_decoding(std::span<const std::byte> input) {
  check_packet<Message>(input);
  const Message sound{};
  const auto encoded = shim::encode(sound);
  std::vector<std::byte> packet(encoded.begin(), encoded.end());
  std::copy_n(input.begin(), input.size() % packet.size(), packet.rbegin());
  check_packet<Message>(packet);
}

/// A Hello is too long for a fuzzer to come upon, so its parts are filled in one by one.
std::unique_ptr<shim::Hello> read_hello(Input& input) {
  auto sent = std::make_unique<shim::Hello>();
  sent->local = mib(1);
  if (input.below(4) == 3) {
    std::ranges::copy(input.bytes(offsetof(shim::Hello, own_nodes)),
                      reinterpret_cast<std::byte*>(sent.get()));
    sent->own_nodes.assign(input.text());
    sent->job.assign(input.text());
    sent->command.size = input.take<std::uint32_t>();
    sent->config_name.size = input.take<std::uint32_t>();
  }
  if (input.below(2) == 1) sent->config.assign(input.text());
  auto hello = std::make_unique<shim::Hello>();
  return shim::decode(shim::encode(*sent), *hello) ? std::move(hello) : nullptr;
}

std::unique_ptr<NodeStore> open_store(testing::SimulatedCluster& cluster) {
  cluster.add_node(mib(8));
  auto store = cluster.open_store({.memnodes = {testing::SimulatedCluster::kName},
                                   .slab_size = mib(2),
                                   .write_buffer = mib(4)});
  store->finish_recovery();
  return store;
}

class Session {
 public:
  explicit Session(Input& input) : input_(input) {}

  void run(shim::Hello& hello) {
    Job* job = nullptr;
    try {
      UserRules{}.apply({kUser}, hello);
      name_after_cgroup(hello);
      job = &budgets_.open_job(kUser, hello);
    } catch (const Error&) {
      job_refused.reach();
      return check_nothing_is_held();
    }
    job_opened.reach();
    Process& first = pager_.attach(*job, std::make_unique<ScriptedSpace>(), PageNumber{1});
    space_of(first).connect();
    space_of(first).request({.kind = shim::Request::Kind::track, .range = kHeap});
    pager_.jobs().release(*job);
    if (input_.below(8) == 1) outgrow_budget(first);
    while (!input_.empty()) {
      if (Process* process = pager_.processes().find(input_.below(kMostProcesses) + 1))
        act(*process);
      poll();
    }
    if (pager_.processes().find(2) != nullptr) child_adopted.reach();
    if (store_->status().used > Pages{}) pages_evicted.reach();
    for (Process* process : pager_.processes().all()) pager_.drop(*process);
    check_nothing_is_held();
  }

 private:
  PageRange range() {
    const PageNumber first = kHeap.first + Pages{input_.below(kHeap.size().count)};
    return PageRange::of(first, Pages{input_.below(kChunkPages.count * 3) + 1});
  }

  void poll() {
    cluster_.sleep_until(cluster_.now() + 100us);
    pager_.poll(cluster_.now());
  }

  /// Random actions seldom get as far as an eviction.
  void outgrow_budget(Process& process) {
    ScriptedSpace& space = space_of(process);
    for (std::uint64_t step = 0; step < 400 && store_->status().used == Pages{}; ++step) {
      space.fault(kHeap.first + Pages{step * 7});
      if (process.fence.has_task()) space.finish_task(shim::Outcome::moved, 1);
      pager_.on_readable(process.id);
      poll();
    }
  }

  void act(Process& process) {
    ScriptedSpace& space = space_of(process);
    const ProcessId id = process.id;
    const std::size_t action = input_.below(14);
    if (action >= 6) space.connect();
    if (action < 3) touch(space);
    if (action == 3) raise_event(space);
    if (action == 4) {
      constexpr std::array kAnswers{0, 0, 0, EAGAIN, ENOENT, EEXIST, ENOMEM, ESRCH};
      space.answer = {kAnswers[input_.below(kAnswers.size())]};
    }
    if (action == 5) pass_time(process);
    if (action == 6) request(space);
    if (action == 7) scribble(space);
    if (action == 8) space.channel()->settled = space.channel()->settle_asked.load();
    if (action > 11) hint(space);
    if (action > 8 && action <= 11) {
      const auto outcome = action == 9 ? input_.take<shim::Outcome>() : shim::Outcome::moved;
      space.finish_task(outcome, input_.take<std::uint8_t>());
    }
    pager_.on_readable(id);
    if (action >= 6) pager_.on_nudge(id);
  }

  void touch(ScriptedSpace& space) {
    const PageNumber first = range().first;
    const Pages stride{input_.below(64)};
    for (std::size_t step = input_.below(24) + 1; step-- > 0;) space.fault(first + stride * step);
  }

  void raise_event(ScriptedSpace& space) {
    constexpr std::array kKinds{EventKind::remove, EventKind::unmap, EventKind::remap,
                                EventKind::fork};
    const EventKind kind = kKinds[input_.below(kKinds.size())];
    const PageRange pages = range();
    UserfaultMessage message{.kind = kind, .words = {pages.first.address(), pages.end.address()}};
    if (kind == EventKind::remap) {
      const PageRange target = PageRange::of(range().first, pages.size());
      // The kernel refuses such a move.
      if (target.overlaps(pages)) return;
      message.words = {pages.first.address(), target.first.address(), pages.length()};
    }
    if (kind == EventKind::fork && ++forks_ >= kMostProcesses) return;
    space.messages.push_back(message);
  }

  void pass_time(Process& process) {
    if (input_.below(4) == 0 && std::exchange(space_of(process).has_socket, false)) {
      pager_.on_disconnect(process.id);
    }
    const Instant until = cluster_.now() + 10ms * input_.below(64);
    while (cluster_.now() < until) cluster_.sleep_until(until);
    budgets_.review();
  }

  void request(ScriptedSpace& space) {
    shim::Request wanted{.kind = static_cast<shim::Request::Kind>(input_.below(32)),
                         .section = input_.take<std::uint8_t>(),
                         .range = range()};
    if (input_.below(8) == 7) wanted = input_.take<shim::Request>();
    space.request(wanted);
  }

  void hint(ScriptedSpace& space) {
    shim::Hint wanted{.kind = static_cast<shim::Hint::Kind>(input_.below(14)), .range = range()};
    if (input_.below(8) == 7) wanted = input_.take<shim::Hint>();
    shim::HintRing& ring = space.channel()->hints;
    if (const auto place = ring.reserve(1)) ring.fill(*place, wanted);
  }

  /// Anywhere before the pages, but mostly where the fields are close together.
  void scribble(ScriptedSpace& space) {
    constexpr std::array kStarts{std::size_t{0}, offsetof(shim::Channel, task),
                                 offsetof(shim::Channel, hints)};
    const std::size_t offset = input_.below(4) == 3
                                   ? input_.take<std::uint32_t>() % offsetof(shim::Channel, outbox)
                                   : kStarts[input_.below(kStarts.size())] + input_.below(256);
    std::ranges::copy(input_.bytes(input_.below(16) + 1), space.memory.data() + offset);
  }

  void check_nothing_is_held() {
    for (int round = 0; round < 1000 && pager_.holdings().transfers > 0; ++round) poll();
    const Pager::Holdings holdings = pager_.holdings();
    insist(holdings.lines == 0 && holdings.transfers == 0, "lines and transfers come back");
    insist(holdings.promised_slots == Pages{}, "promised slots come back");
    const StoreStatus status = store_->status();
    insist(status.used == status.buffered, "slots come back");
    insist(status.failed_fetches == 0, "no page is spoilt");
    for (std::uint32_t index = 0; index < tables_.jobs.size(); ++index) {
      insist(tables_.jobs[index].used_by == 0, "no job is left for the next daemon");
    }
  }

  Input& input_;
  testing::SimulatedCluster cluster_{1};
  std::unique_ptr<NodeStore> store_ = open_store(cluster_);
  Tables tables_{{}};
  Pager pager_{tables_, *store_, [] { return shim::Token{1, 1}; }};
  BudgetLedger ledger_{mib(8)};
  JobBudgets budgets_{0, ledger_, pager_.jobs(), pager_.processes()};
  std::size_t forks_ = 0;
};

}  // namespace
}  // namespace far::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace far;
  [[maybe_unused]] static const bool quiet = (log::start("fuzzer", log::Level::error), true);
  const auto packet = std::as_bytes(std::span(data, size));
  fuzz::check_decoding<shim::Attach>(packet);
  fuzz::check_decoding<shim::Resume>(packet);
  fuzz::check_decoding<shim::Nudge>(packet);
  fuzz::check_decoding<shim::ForkGate>(packet);
  fuzz::check_decoding<shim::AskStats>(packet);
  fuzz::check_decoding<shim::AskHealth>(packet);
  fuzz::check_decoding<shim::AskCores>(packet);
  fuzz::check_decoding<shim::AskPass>(packet);
  fuzz::check_decoding<shim::Reserve>(packet);
  fuzz::Input input(data, size);
  if (const auto hello = fuzz::read_hello(input)) fuzz::Session(input).run(*hello);
  return 0;
}
