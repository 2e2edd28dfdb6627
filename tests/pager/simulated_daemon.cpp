#include "tests/pager/simulated_daemon.h"

namespace far::testing {
namespace {

constexpr Duration kLongestHeld = std::chrono::milliseconds(500);

StoreOptions store_options(const Scenario& scenario, const std::filesystem::path& state) {
  return {.state_dir = state,
          .memnodes = {SimulatedCluster::kName},
          .encryption = scenario.encrypts ? Encryption::always : Encryption::automatic,
          .replicas = 1,
          // Real movers would share the simulated sockets, which only one thread may use.
          .transport = scenario.real_movers ? TransportChoice::rdma : TransportChoice::automatic,
          .outage_limit = std::chrono::seconds(5),
          .movers = scenario.movers,
          .slab_size = mib(2),
          .write_buffer = mib(4)};
}

template <typename Record>
bool is_empty(const RecordFile<Record>& file) {
  for (std::uint32_t index = 0; index < file.size(); ++index) {
    if (file[index].used_by != 0) return false;
  }
  return true;
}

}  // namespace

SimulatedDaemon::SimulatedDaemon(World& world, Programs& programs,
                                 const std::filesystem::path& state, Interlude interlude)
    : world_(world),
      programs_(programs),
      interlude_(std::move(interlude)),
      store_(world.cluster.open_store(store_options(world.scenario, state))),
      watched_store_(*store_, interlude_),
      surroundings_{world, programs, interlude_, watched_store_},
      tables_(state),
      pager_(tables_, watched_store_, [&world] { return shim::Token{world.unique_number()}; },
             {.quirks = world.scenario.quirks, .patch_log = kib(64)}) {
  watched_store_.recovering = false;
  const auto hello = std::make_unique<shim::Hello>();
  hello->job.assign("simulated");
  hello->config.assign(world.scenario.config);
  job_ = &pager_.jobs().open({}, *hello, world.scenario.budget);
  recover();
  store_->finish_recovery();
}

SimulatedDaemon::~SimulatedDaemon() {
  if (auto* movers = dynamic_cast<SimulatedMovers*>(&store_->movers())) movers->forget_chores();
}

bool SimulatedDaemon::has_events_waiting(const SimulatedProgram& program) {
  const Process* process = pager_.processes().find_by_identity(program.kernel.identity);
  return process != nullptr && process->fence.is_behind();
}

void SimulatedDaemon::recover() {
  for (Process* process : pager_.processes().all()) {
    for (const UserfaultMessage& message : process->mirror.journal()) {
      world_.saw("a fork is replayed", message.kind == UserfaultMessage::Kind::fork);
      world_.saw("a replayed fork waits for a task",
                 message.kind == UserfaultMessage::Kind::fork && process->fence.has_task());
      world_.saw("a fork waits for a task through two daemons",
                 message.kind == UserfaultMessage::Kind::fork && message.child_identity() != 0 &&
                     process->fence.has_task());
      world_.saw("a remap is replayed", message.kind == UserfaultMessage::Kind::remap);
      world_.saw("an unmap is replayed", message.kind == UserfaultMessage::Kind::unmap);
    }
  }
  std::set<std::uint64_t> doomed;
  const auto is_lost = [&](const UserfaultMessage& fork) {
    for (const Process* parent : pager_.processes().all()) {
      const auto is_it = [&](const UserfaultMessage& any) { return &any == &fork; };
      if (!parent->fence.has_task() || std::ranges::none_of(parent->mirror.journal(), is_it))
        continue;
      return world_.one_in(4) && doomed.insert(parent->id).second;
    }
    return false;
  };
  pager_.replay_journals(
      [&](const UserfaultMessage& fork) {
        return is_lost(fork)
                   ? nullptr
                   : surroundings_.space_of(static_cast<std::uint64_t>(fork.child_descriptor()));
      },
      world_.now());
  for (Process* process : pager_.processes().all()) {
    world_.saw("a replayed remap waits for its length",
               process->fence.is_behind() && !process->fence.has_task());
    world_.saw("a replayed event waits for a task",
               process->fence.is_behind() && process->fence.has_task());
    if (world_.saw("a waiting fork's child is lost", doomed.contains(process->id)) &&
        !process->fence.has_ended()) {
      throw Error("a fork may go on, though its child's userfaultfd has closed");
    }
    std::unique_ptr<SimulatedSpace> space = surroundings_.space_of(process->record.identity);
    if (world_.saw("a process cannot be recovered", process->fence.has_ended()))
      space->program.kill();
    if (process->space) continue;
    if (process->fence.has_ended()) {
      pager_.drop(*process);
    } else if (process->record.has_channel) {
      absent_[process->id] = process->record.identity;
      space->program.wants_connection = true;
    } else {
      pager_.resume(*process, std::move(space));
    }
  }
}

void SimulatedDaemon::connect(SimulatedProgram& program) {
  Process* process = pager_.processes().find(shim::Token{program.token});
  if (program.token == 0) {
    process = &pager_.attach(*job_, surroundings_.space_of(program.kernel.identity),
                             SimulatedKernel::kIdentityPage);
    program.token = process->record.token[0];
  }
  if (process == nullptr || process->record.identity != program.kernel.identity) {
    throw Error("the token of process {} is not its own", program.kernel.identity);
  }
  if (!process->space) {
    pager_.resume(*process, surroundings_.space_of(program.kernel.identity));
    world_.saw("a task is inherited", process->fence.has_task());
    absent_.erase(process->id);
  }
  process->mirror.edit()->has_channel = true;
  static_cast<SimulatedSpace&>(*process->space).has_socket = true;
  const Bytes line_area_size = AwayPages::area_size_for(*job_);
  process->mirror.edit()->line_area_size = line_area_size;
  program.on_connected(line_area_size);
  pager_.on_nudge(process->id);
}

bool SimulatedDaemon::dispatch() {
  bool woken = false;
  // NOLINTNEXTLINE(modernize-loop-convert): a program may fork meanwhile.
  for (std::size_t index = 0; index < programs_.size(); ++index) {
    SimulatedProgram& program = *programs_[index];
    // An evictor finds that its socket has closed only between tasks.
    const bool can_dial = program.kernel.alive && !(program.evictor && program.evictor->in_task());
    if (!program.wants_connection || !can_dial || !world_.one_in(8)) continue;
    connect(program);
    woken = true;
  }
  for (Process* process : pager_.processes().all()) {
    if (!process->space) continue;
    auto& space = static_cast<SimulatedSpace&>(*process->space);
    if (std::exchange(space.program.kernel.became_readable, false)) {
      pager_.on_readable(process->id);
      woken = true;
    }
    if (std::exchange(space.program.kernel.gate_became_readable, false)) {
      pager_.on_fork_at_gate(process->id);
      woken = true;
    }
    if (space.has_socket && std::exchange(space.program.evictor->nudged_daemon, false)) {
      pager_.on_nudge(process->id);
      woken = true;
    }
    if (space.its_interpreter.has_spoken()) {
      pager_.on_findings(process->id);
      woken = true;
    }
    if (!space.program.kernel.alive && std::exchange(space.has_socket, false)) {
      pager_.on_disconnect(process->id);
      woken = true;
    }
  }
  return woken;
}

bool SimulatedDaemon::step() {
  for (auto at = absent_.begin(); at != absent_.end();) {
    const bool over = !surroundings_.space_of(at->second)->program.kernel.alive;
    if (over) pager_.drop(*pager_.processes().find(at->first));
    at = over ? absent_.erase(at) : std::next(at);
  }
  const bool woken = dispatch();
  const Instant due = std::min(pager_.next_deadline(), store_->next_deadline());
  if (!woken && world_.now() < due && pager_.prepare_to_sleep() && store_->prepare_to_sleep())
    return false;
  const bool progressed = pager_.poll(world_.now());
  const std::scoped_lock lock(world_.kernel_lock);
  for (Process* process : pager_.processes().all()) {
    if (!process->space || process->fence.is_behind()) continue;
    if (process->record.changes.empty())
      static_cast<SimulatedSpace&>(*process->space).program.on_settled();
  }
  return progressed || woken;
}

void SimulatedDaemon::check_runahead() {
  for (Process* process : pager_.processes().all()) {
    if (!process->space) continue;
    auto& space = static_cast<SimulatedSpace&>(*process->space);
    space.its_interpreter.check_presence(*process);
    // Only while events or a task hold up its faults may a thread sleep on beside its page.
    const bool is_served = process->fence.may_serve() && !Faults::has_work(*process);
    if (is_served && space.program.kernel.held_since() < world_.now() - kLongestHeld)
      throw Error("process {}: a thread is still held", process->record.identity);
  }
}

void SimulatedDaemon::note_sightings() {
  const std::scoped_lock lock(world_.kernel_lock);
  world_.saw("the nodes are full", store_->full() && store_->free_slots() < kChunkPages);
  for (const Section& section : job_->sections) {
    world_.saw("pages are written", section.counters.written > Pages{});
    world_.saw("pages are fetched", section.counters.fetched > Pages{});
    world_.saw("pages are prefetched", section.counters.prefetched > Pages{});
    world_.saw("runahead fetches pages", section.counters.runahead_pages > Pages{});
    world_.saw("scattered writes are merged", section.counters.merged > Pages{});
    world_.saw("a phase begins", PhaseRunner::tracker_of(*job_).changes() > 1);
    world_.saw("a section waits for another to shrink", section.share.withheld() > Pages{});
    world_.saw("pages are pinned", section.kept_local() > Pages{});
    world_.saw("pages are marked cold", section.cold() > Pages{});
    world_.saw("pins reach their limit",
               section.share.kept_local() == job_->keep_limit(section.share));
  }
  for (Process* process : pager_.processes().all()) {
    world_.saw("a read waits for a mover's copy", EventReader::awaits_copies(*process));
    world_.saw("an evictor is late", process->fence.late_since().has_value());
    world_.saw("a hint meets a victim", WorkQueue::size(*process, WorkQueue::Action::refetch) > 0);
    world_.saw("a hint waits", WorkQueue::size(*process, WorkQueue::Action::fetch) > 0);
    world_.saw("a mapping is parked", process->fence.has_parked());
  }
}

void SimulatedDaemon::check_nothing_is_held() {
  const auto require_free = [](bool free, std::string_view what) {
    if (!free) throw Error("every process has ended, but some {} is still held", what);
  };
  require_free(pager_.processes().count() == 0, "process");
  require_free(watched_store_.references.empty(), "slot reference");
  require_free(store_->status().used == store_->status().buffered, "slot");
  const Pager::Holdings holdings = pager_.holdings();
  require_free(holdings.lines == 0, "line");
  require_free(holdings.transfers == 0, "transfer");
  require_free(holdings.promised_slots == Pages{}, "promised slot");
  for (const Share& share : job_->shares) {
    require_free(
        std::max({share.used(), share.incoming(), share.leaving(), share.lent()}) == Pages{},
        "share");
    require_free(!share.has_hinted_lines(), "hinted line");
  }
  for (const Section& section : job_->sections) {
    require_free(section.local() == Pages{} && !section.cache().take_coldest(), "cached line");
  }
  pager_.jobs().release(*std::exchange(job_, nullptr));
  require_free(is_empty(tables_.jobs) && is_empty(tables_.processes) && is_empty(tables_.stubs),
               "job or process record");
  require_free(is_empty(tables_.regions) && is_empty(tables_.chunks), "region or chunk record");
}

}  // namespace far::testing
