#include "tests/pager/simulated_daemon.h"

namespace far::testing {
namespace {

StoreOptions store_options(const Scenario& scenario, const std::filesystem::path& state) {
  return {.state_dir = state,
          .memnodes = {SimulatedCluster::kName},
          .encryption = scenario.encrypts ? Encryption::always : Encryption::automatic,
          .replicas = 1,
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

class SimulatedDaemon::Space final : public AddressSpace {
 public:
  Space(SimulatedDaemon& daemon, SimulatedProgram& its_program)
      : program(its_program), daemon_(daemon), kernel_(program.kernel) {}

  std::uint64_t identity() const override { return kernel_.identity; }
  void report_as(Process&) override { kernel_.gate_became_readable = true; }
  Result<std::size_t> read(std::span<UserfaultMessage> messages) override {
    return call([&] {
      const std::size_t count = kernel_.read(messages);
      const bool is_evicting =
          program.evictor && channel()->task.state == shim::Task::State::running;
      for (const UserfaultMessage& message : messages.first(is_evicting ? count : 0)) {
        const bool is_fault = message.kind == UserfaultMessage::Kind::fault;
        daemon_.world_.saw(is_fault ? "a fault is read in mid-task"
                                    : "an event is read in mid-task");
      }
      return count;
    });
  }
  Status watch(PageRange range) override {
    return call([&] { return kernel_.watch(range); });
  }
  Progress copy(PageRange target, const std::byte* source) override {
    if (target.first != SimulatedKernel::kIdentityPage && source != zero_pages())
      daemon_.check_came_direct(source);
    return call([&] { return kernel_.copy(target, source); });
  }
  Status poison(PageNumber page) override {
    return call([&] { return kernel_.poison(page); });
  }
  void wake(PageRange range) override {
    call([&] { return kernel_.wake(range), true; });
  }
  Status check_quiet() override {
    return call([&] { return kernel_.check_quiet(); });
  }
  Status check_registered(PageRange range) override {
    return call([&] { return kernel_.check_registered(range); });
  }
  std::unique_ptr<AddressSpace> adopt_child(int descriptor) override {
    return daemon_.space_of(static_cast<std::uint64_t>(descriptor));
  }
  bool is_forking() override {
    return call([&] { return kernel_.forks_under_way > 0; });
  }
  void set_witness(std::size_t number) override {
    call([&] { return kernel_.witnesses.set(number).any(); });
  }
  Status check_witness(std::size_t number) override {
    return call([&] {
      const Status status = kernel_.check_quiet();
      if (!status.ok()) return status;
      return Status{kernel_.witnesses.test(number) ? 0 : ENOENT};
    });
  }
  Status clear_witnesses() override {
    return call([&] { return kernel_.witnesses.reset(), Status{}; });
  }
  std::future<Wipes> find_wipes() override {
    std::promise<Wipes> wipes;
    wipes.set_value(call([&] { return kernel_.wipes(); }));
    return wipes.get_future();
  }
  Result<bool> let_fork_pass(std::span<Process* const> unborn) override {
    return call([&] {
      if (kernel_.forks_at_gate.empty()) return false;
      for (Process* child : unborn) {
        if (child->record.identity == kernel_.forks_at_gate.front())
          child->mirror.edit()->parent_identity = 0;
      }
      kernel_.forks_at_gate.pop_front();
      return daemon_.world_.saw("a fork passes the gate");
    });
  }
  shim::Channel* channel() override {
    return program.evictor ? &program.evictor->channel() : nullptr;
  }
  bool connected() const override { return has_socket; }
  void nudge() override {
    call([&] { return program.evictor->nudged = true; });
  }
  void wake_requester() override { daemon_.interlude_(); }

  SimulatedProgram& program;
  bool has_socket = false;

 private:
  template <typename Call>
  std::invoke_result_t<Call> call(Call system_call) {
    const bool is_worker = std::this_thread::get_id() == daemon_.worker_;
    if (is_worker) daemon_.interlude_();
    std::unique_lock lock(daemon_.world_.kernel_lock);
    const auto result = system_call();
    daemon_.world_.saw("a mover's thread copies", !is_worker);
    lock.unlock();
    if (is_worker) daemon_.interlude_();
    return result;
  }

  SimulatedDaemon& daemon_;
  SimulatedKernel& kernel_;
};

/// Holds the pager to the store's contract, and lets a kill fall between its table updates.
class SimulatedDaemon::WatchedStore final : public PageStore {
 public:
  WatchedStore(PageStore& store, Interlude& interlude) : store_(store), interlude_(interlude) {}

  Pages free_slots(Priority priority) const override { return store_.free_slots(priority); }
  Pages free_buffers(Priority priority) const override { return store_.free_buffers(priority); }
  void want_free_slots(Pages slots, Priority priority) override {
    store_.want_free_slots(slots, priority);
  }
  bool full(Priority priority) const override { return store_.full(priority); }
  KeyId new_key() override { return store_.new_key(); }
  const DigestKey& key(KeyId id) override {
    if (id == KeyId::secret) throw Error("the pager asked for the key that no program may know");
    return store_.key(id);
  }
  Digest digest(Slot slot) const override { return store_.digest(held(slot)); }
  bool holds(Slot slot, const std::byte* page) override { return store_.holds(held(slot), page); }
  void put(std::span<const std::byte* const> pages, std::span<Slot> slots, Priority priority,
           KeyId key) override {
    interlude_();
    store_.put(pages, slots, priority, key);
    for (const Slot slot : slots) {
      if (++references[slot] != 1) throw Error("the store gave out a slot that is in use");
    }
    interlude_();
  }
  bool is_valid(Slot slot) const override { return store_.is_valid(slot); }
  void retain(Slot slot) override {
    if (!recovering) interlude_();
    ++references[recovering ? slot : held(slot)];
    store_.retain(slot);
  }
  void release(Slot slot) override {
    if (--references[held(slot)] == 0) references.erase(slot);
    store_.release(slot);
    interlude_();
  }
  void add_memory(std::span<std::byte> memory) override { store_.add_memory(registered = memory); }
  void remove_memory(std::span<std::byte> memory) override { store_.remove_memory(memory); }
  void fetch(std::uint32_t tag, std::span<const Slot> slots, std::byte* target,
             Urgency urgency) override {
    for (const Slot slot : slots) held(slot);
    store_.fetch(tag, slots, target, urgency);
  }
  std::size_t poll(Instant now, std::span<FetchResult> results) override {
    return store_.poll(now, results);
  }
  Movers& movers() override { return store_.movers(); }
  std::string_view transport() const override { return store_.transport(); }

  std::unordered_map<Slot, std::size_t> references;
  /// Where the network puts pages.
  std::span<std::byte> registered;
  bool recovering = true;

 private:
  Slot held(Slot slot) const {
    if (!references.contains(slot)) throw Error("the pager used a slot that it does not hold");
    return slot;
  }

  PageStore& store_;
  Interlude& interlude_;
};

SimulatedDaemon::SimulatedDaemon(World& world, Programs& programs,
                                 const std::filesystem::path& state, Interlude interlude)
    : world_(world),
      programs_(programs),
      interlude_(std::move(interlude)),
      store_(world.cluster.open_store(store_options(world.scenario, state))),
      watched_store_(std::make_unique<WatchedStore>(*store_, interlude_)),
      tables_(state),
      pager_(tables_, *watched_store_, [&world] { return shim::Token{world.unique_number()}; },
             {.quirks = world.scenario.quirks}) {
  watched_store_->recovering = false;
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

std::unique_ptr<SimulatedDaemon::Space> SimulatedDaemon::space_of(std::uint64_t identity) {
  for (const auto& program : programs_) {
    if (program->kernel.identity == identity) return std::make_unique<Space>(*this, *program);
  }
  throw Error("the pager names process {}, which never was", identity);
}

void SimulatedDaemon::check_came_direct(const std::byte* source) const {
  const std::span<const std::byte> memory = watched_store_->registered;
  if (std::less()(source, memory.data()) || !std::less()(source, memory.data() + memory.size())) {
    throw Error("a page was copied between the network and UFFDIO_COPY");
  }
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
      return world_.one_in(8) && doomed.insert(parent->id).second;
    }
    return false;
  };
  pager_.replay_journals(
      [&](const UserfaultMessage& fork) {
        return is_lost(fork) ? nullptr
                             : space_of(static_cast<std::uint64_t>(fork.child_descriptor()));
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
    std::unique_ptr<Space> space = space_of(process->record.identity);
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
    process =
        &pager_.attach(*job_, space_of(program.kernel.identity), SimulatedKernel::kIdentityPage);
    program.token = process->record.token[0];
  }
  if (process == nullptr || process->record.identity != program.kernel.identity) {
    throw Error("the token of process {} is not its own", program.kernel.identity);
  }
  if (!process->space) {
    pager_.resume(*process, space_of(program.kernel.identity));
    world_.saw("a task is inherited", process->fence.has_task());
    absent_.erase(process->id);
  }
  process->mirror.edit()->has_channel = true;
  static_cast<Space&>(*process->space).has_socket = true;
  program.on_connected();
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
    auto& space = static_cast<Space&>(*process->space);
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
    if (!space.program.kernel.alive && std::exchange(space.has_socket, false)) {
      pager_.on_disconnect(process->id);
      woken = true;
    }
  }
  return woken;
}

bool SimulatedDaemon::step() {
  for (auto at = absent_.begin(); at != absent_.end();) {
    const bool over = !space_of(at->second)->program.kernel.alive;
    if (over) pager_.drop(*pager_.processes().find(at->first));
    at = over ? absent_.erase(at) : std::next(at);
  }
  const bool woken = dispatch();
  const Instant due = std::min(pager_.next_deadline(), store_->next_deadline());
  if (!woken && world_.now() < due && store_->prepare_to_sleep()) return false;
  const bool progressed = pager_.poll(world_.now());
  const std::scoped_lock lock(world_.kernel_lock);
  for (Process* process : pager_.processes().all()) {
    if (!process->space || process->fence.is_behind()) continue;
    if (process->record.changes.empty()) static_cast<Space&>(*process->space).program.on_settled();
  }
  return progressed || woken;
}

void SimulatedDaemon::note_sightings() {
  const std::scoped_lock lock(world_.kernel_lock);
  world_.saw("the nodes are full", store_->full() && store_->free_slots() < kChunkPages);
  for (const Section& section : job_->sections) {
    world_.saw("pages are written", section.counters.written > Pages{});
    world_.saw("pages are fetched", section.counters.fetched > Pages{});
    world_.saw("pages are prefetched", section.counters.prefetched > Pages{});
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
  require_free(watched_store_->references.empty(), "slot reference");
  require_free(store_->status().used == store_->status().buffered, "slot");
  const Pager::Holdings holdings = pager_.holdings();
  require_free(holdings.lines == 0, "line");
  require_free(holdings.transfers == 0, "transfer");
  require_free(holdings.promised_slots == Pages{}, "promised slot");
  for (const Share& share : job_->shares) {
    require_free(std::max({share.used(), share.incoming(), share.leaving()}) == Pages{}, "share");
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
