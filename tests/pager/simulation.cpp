#include "tests/pager/simulation.h"

#include "tests/pager/simulated_daemon.h"
#include "tests/store/store_user.h"

namespace far::testing {
namespace {

using namespace std::chrono_literals;

class Simulation {
 public:
  Simulation(const Scenario& scenario, std::uint64_t seed, Sightings& sightings)
      : world_(scenario, seed, sightings) {
    world_.cluster.has_real_movers = world_.cluster.host_has_rdma = scenario.real_movers;
    world_.cluster.add_node(scenario.node_capacity).has_rdma = scenario.real_movers;
    world_.cluster.add_node(scenario.node_capacity).has_rdma = scenario.real_movers;
  }

  std::uint64_t run();

 private:
  void round();
  bool step_daemon();
  bool step_programs();
  void interlude();
  bool reopen_a_committed_task();
  void make_trouble();
  void kill_daemon();
  void run_until_idle();
  void run_for(Duration time);
  void check_budget(std::string_view when);
  bool any_real_thread_is_busy() const;
  bool is_any_thread_held() const;

  World world_;
  TemporaryDirectory state_;
  Programs programs_;
  std::unique_ptr<SimulatedDaemon> daemon_;
  Instant daemon_back_at_;
  Duration stride_ = 1us;
  /// Counts down the interludes to a kill.
  std::size_t fuse_ = 0;
  std::uint64_t rounds_ = 0;
  /// The programs whose tasks awaited their commit at the last interlude.
  std::vector<SimulatedProgram*> done_;
};

std::uint64_t Simulation::run() {
  while (world_.operations_left > 0) {
    if (std::ranges::none_of(programs_, [](const auto& program) {
          return program->kernel.alive && (program->evictor || program->wants_connection);
        })) {
      programs_.push_back(std::make_unique<SimulatedProgram>(world_, programs_));
      programs_.back()->wants_connection = true;
    }
    const std::size_t before = world_.operations_left;
    round();
    if (world_.operations_left != before) make_trouble();
  }
  fuse_ = 0;
  run_until_idle();
  // Long enough for an idle interpreter to be ended.
  run_for(world_.scenario.runahead ? 5s : 3s);
  check_budget("at rest");
  for (const auto& program : programs_) program->read_everything();
  run_until_idle();

  for (const auto& program : programs_) {
    while (any_real_thread_is_busy()) round();
    const std::scoped_lock lock(world_.kernel_lock);
    program->kill();
  }
  run_for(10s);
  daemon_->check_nothing_is_held();
  return world_.fingerprint;
}

void Simulation::run_until_idle() {
  const Instant limit = world_.now() + 10min;
  while (!daemon_ ||
         !std::ranges::all_of(programs_, [](const auto& program) { return program->is_idle(); })) {
    if (world_.now() > limit) throw Error("the programs never finish");
    round();
  }
}

void Simulation::run_for(Duration time) {
  for (const Instant end = world_.now() + time; world_.now() < end;) round();
}

bool Simulation::any_real_thread_is_busy() const {
  if (world_.scenario.real_movers && daemon_ && daemon_->has_chores()) return true;
  return std::ranges::any_of(programs_, [](const auto& program) {
    return program->evictor && program->evictor->real_thread_is_busy();
  });
}

bool Simulation::is_any_thread_held() const {
  return std::ranges::any_of(
      programs_, [](const auto& program) { return program->kernel.held_since() != kNever; });
}

void Simulation::round() {
  bool progressed = step_programs();
  if (!world_.one_in(4) && step_daemon()) {
    progressed = true;
    if (world_.scenario.steady) check_budget("in a steady run");
  }
  if (++rounds_ % 16 == 0 && daemon_) daemon_->note_sightings();
  if (rounds_ % 64 == 0 && daemon_ && world_.scenario.runahead) daemon_->check_runahead();
  // Time flies while everything waits, unless that is for a real thread.
  const bool held = any_real_thread_is_busy();
  if (held && !progressed) std::this_thread::sleep_for(20us);
  stride_ = progressed || held ? 2us : std::min<Duration>(stride_ * 3 / 2, 10ms);
  const std::scoped_lock lock(world_.kernel_lock);
  world_.cluster.sleep_until(world_.now() + stride_);
}

bool Simulation::step_programs() {
  const std::scoped_lock lock(world_.kernel_lock);
  bool progressed = false;
  // NOLINTNEXTLINE(modernize-loop-convert): a fork adds to the list.
  for (std::size_t index = 0; index < programs_.size(); ++index) {
    progressed = programs_[index]->step() || progressed;
  }
  return progressed;
}

bool Simulation::step_daemon() {
  try {
    if (!daemon_ && world_.now() >= daemon_back_at_) {
      daemon_ = std::make_unique<SimulatedDaemon>(world_, programs_, state_.path,
                                                  [this] { interlude(); });
    }
    return daemon_ && daemon_->step();
  } catch (const Killed&) {
    world_.saw(daemon_ ? "the daemon dies in mid-poll" : "the daemon dies while it recovers");
    kill_daemon();
    return true;
  }
}

void Simulation::interlude() {
  if (fuse_ > 0 && --fuse_ == 0) throw Killed{};
  if (world_.scenario.kills_daemon && reopen_a_committed_task()) throw Killed{};
  const auto waits_for_task = [&](const auto& program) {
    return program->kernel.alive && program->evictor && program->evictor->in_task() &&
           daemon_->has_events_waiting(*program);
  };
  if (world_.scenario.kills_in_mid_task && daemon_ && world_.operations_left > 0 &&
      std::ranges::any_of(programs_, waits_for_task) && world_.one_in(4))
    throw Killed{};
  if (world_.scenario.kills_daemon && world_.scenario.runahead && world_.operations_left > 0 &&
      is_any_thread_held() && world_.one_in(1000))
    throw Killed{};
  if (world_.one_in(16)) step_programs();
}

/// No interlude falls between a task's commit and its being marked idle. To kill the daemon there,
/// the next one takes the mark back.
bool Simulation::reopen_a_committed_task() {
  using State = shim::Task::State;
  const auto is = [](const SimulatedProgram& program, State state) {
    return program.kernel.alive && program.evictor &&
           program.evictor->channel().task.state == state;
  };
  for (SimulatedProgram* program : std::exchange(done_, {})) {
    if (!daemon_ || !is(*program, State::idle) || !world_.one_in(20)) continue;
    program->evictor->channel().task.state = State::done;
    return world_.saw("a task is committed twice");
  }
  for (const auto& program : programs_) {
    // Events that waited for the task are applied before the next interlude.
    if (is(*program, State::done) && daemon_ && !daemon_->has_events_waiting(*program))
      done_.push_back(program.get());
  }
  return false;
}

void Simulation::kill_daemon() {
  world_.trace(0, "the daemon dies");
  world_.saw("the daemon dies while a thread is held", is_any_thread_held());
  daemon_.reset();
  daemon_back_at_ = world_.within(world_.one_in(4) ? 50ms : 100us);
  fuse_ = world_.operations_left > 0 && world_.one_in(3) ? 1 + world_.pick(20) : 0;
}

void Simulation::make_trouble() {
  const Scenario& scenario = world_.scenario;
  if (scenario.steady) return;
  if (scenario.kills_daemon && world_.one_in(300)) {
    world_.saw("the daemon dies between polls");
    kill_daemon();
  }
  if (scenario.kills_daemon && fuse_ == 0 && world_.one_in(60)) fuse_ = 1 + world_.pick(300);

  const std::scoped_lock lock(world_.kernel_lock);
  SimulatedProgram& program = *programs_[world_.pick(programs_.size())];
  if (program.kernel.alive && !program.unborn && !any_real_thread_is_busy()) {
    if (world_.one_in(program.kernel.identity == 1 ? 1000 : 100)) program.kill();
    if (scenario.stops && world_.one_in(50)) {
      program.stop_until(world_.within(world_.one_in(4) ? 8s : 500ms));
    }
  }
  SimulatedNode& node = world_.cluster.nodes[world_.pick(2)];
  if (world_.one_in(400)) world_.cluster.break_links(node);
  if (scenario.loses_node && world_.one_in(400)) world_.cluster.restart(node);
}

void Simulation::check_budget(std::string_view when) {
  // Pages stay local when the nodes have no room for them.
  if (world_.scenario.node_capacity < to_bytes(world_.scenario.address_space)) return;
  const std::scoped_lock lock(world_.kernel_lock);
  Pages local;
  for (const auto& program : programs_) local += program->movable_pages();
  if (to_bytes(local) > world_.scenario.budget) {
    throw Error("{} movable pages are local {}, and the budget is {}", local.count, when,
                to_pages(world_.scenario.budget).count);
  }
}

}  // namespace

std::uint64_t simulate(const Scenario& scenario, std::uint64_t seed, Sightings& sightings) {
  return Simulation(scenario, seed, sightings).run();
}

}  // namespace far::testing
