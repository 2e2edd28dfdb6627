#include "client/daemon/workers/worker.h"

#include <pthread.h>

#include <random>

#include "base/log.h"
#include "transport/precedence.h"
#include "transport/spinner.h"

namespace far {
namespace {

/// Each look at the other descriptors delays the look for a node's answer.
constexpr Duration kLookPeriod = std::chrono::microseconds(10);
constexpr Duration kLongestBlindness = std::chrono::microseconds(100);

TokenSource tokens_of(std::size_t worker) {
  return [worker, entropy = std::make_shared<std::random_device>("/dev/urandom")] {
    std::uniform_int_distribution<std::uint64_t> any;
    return shim::Token{any(*entropy) / Worker::kMost * Worker::kMost + worker, any(*entropy)};
  };
}

}  // namespace

Worker::Parts::Parts(std::size_t number, const WorkerOptions& options, const Fd& device)
    : store(open_store(options.store)),
      tables(options.store.state_dir),
      pager(tables, *store, tokens_of(number), options.pager),
      budgets(number, *options.ledger, pager.jobs(), pager.processes()),
      admission(poller, pager, *store, device, budgets, *options.keys, number) {
  for (const int descriptor : store->descriptors()) {
    require(poller.add(descriptor, PollKey{}.packed()), "watch the nodes");
  }
}

Worker::Worker(std::size_t number, WorkerOptions options, JobDirectory& directory, const Fd& device)
    : number_(number),
      options_(std::move(options)),
      directory_(directory),
      device_(device),
      thread_([this] { run(); }) {}

std::future<void> Worker::open(const Inheritance& inherited) {
  return post([this, &inherited] {
    if (options_.tenants != nullptr && !restore_tenant()) return;
    open_parts(inherited);
    // Programs that are running need this daemon, whatever the state of the nodes.
    const std::optional<std::string> problem = parts_->store->why_no_node();
    if (problem && parts_->pager.processes().count() == 0) {
      log::warning("no memory node answers, so no page can leave until one does: {}", *problem);
    }
  });
}

void Worker::open_parts(const Inheritance& inherited) {
  parts_ = std::make_unique<Parts>(number_, options_, device_);
  require(parts_->poller.add(calls_.descriptor(), PollKey{}.packed()), "start a worker");
  parts_->admission.recover(inherited);
  parts_->store->finish_recovery();
  housekeep(Clock::now());
}

bool Worker::restore_tenant() {
  const std::filesystem::path& directory = options_.store.state_dir;
  if (std::filesystem::exists(directory / "jobs")) {
    const Tables tables(directory);
    for (std::uint32_t index = 0; index < tables.jobs.size(); ++index) {
      const JobRecord& job = tables.jobs[index];
      if (job.used_by == 0) continue;
      const OwnNodes nodes = OwnNodes::of(job.hello);
      // No worker starts before this one has opened.
      use_nodes(nodes, {});
      options_.tenants->restore(number_ - kFirstTenant, job.user, nodes);
      return true;
    }
  }
  remove_state(directory);
  return false;
}

void Worker::use_nodes(const OwnNodes& nodes, Duration timeout) {
  options_.store.open_timeout = timeout;
  options_.store.memnodes = nodes.addresses;
  options_.store.replicas = nodes.replicas;
  options_.store.encryption = options_.encrypts_for_all ? Encryption::always : nodes.encryption;
}

void Worker::start() {
  post([this] { serving_ = true; });
}

void Worker::admit(Caller caller) {
  post([this, caller = std::move(caller)]() mutable {
    if (caller.hello && caller.hello->entry == shim::Entry::by_key) {
      parts_ ? parts_->admission.admit(std::move(caller)) : refuse(caller.socket, kUnknownKey);
    } else if (options_.tenants != nullptr) {
      admit_tenant(std::move(caller));
    } else {
      const std::uint32_t user = caller.user;
      const std::string job(caller.hello ? caller.hello->job.view() : "");
      parts_->admission.admit(std::move(caller));
      directory_.arrived(user, job);
    }
    if (!parts_) return;
    next_housekeeping_ = std::min(next_housekeeping_, Clock::now() + parts_->budgets.period());
  });
}

void Worker::admit_tenant(Caller caller) {
  if (caller.hello) options_.tenants->arrived(number_ - kFirstTenant);
  if (parts_) return parts_->admission.admit(std::move(caller));
  if (!caller.hello) return refuse(caller.socket, kUnknownProcess);
  try {
    use_nodes(OwnNodes::of(*caller.hello), StoreOptions{}.open_timeout);
    open_parts({});
    if (const auto why = parts_->store->why_no_node()) throw Error("no node answers: {}", *why);
  } catch (const std::exception& error) {
    refuse(caller.socket, error.what());
    return vacate();
  }
  parts_->admission.admit(std::move(caller));
}

bool Worker::tenant_has_left() const {
  // A fetch in flight would write to memory that has gone.
  return options_.tenants != nullptr && parts_->pager.jobs().count() == 0 &&
         parts_->pager.holdings().transfers == 0 && parts_->pager.cores().empty();
}

void Worker::vacate() {
  // First, so that the next tenant waits for this thread and is not refused.
  options_.tenants->vacate(number_ - kFirstTenant);
  if (parts_) {
    parts_->budgets.review();
    parts_->store->close();
    parts_.reset();
  }
  remove_state(options_.store.state_dir);
}

bool Worker::stop() {
  std::future<bool> emptied = post([this] {
    stopping_ = true;
    if (!parts_) return true;
    dispatch({});
    parts_->admission.sweep_absent();
    parts_->pager.drop_ended();
    parts_->admission.tend_jobs();
    parts_->pager.processes().save_the_rest();
    if (parts_->pager.processes().count() > 0) return false;
    parts_->store->close();
    return true;
  });
  return emptied.get();
}

void Worker::run() {
  ::pthread_setname_np(::pthread_self(), "far-worker");
  while (!stopping_) {
    if (serving_ && parts_) {
      serve();
      if (!stopping_) vacate();
    } else {
      sleep_on(std::array{calls_.descriptor()}, Instant::max());
      run_calls();
    }
  }
  // The transport's requests would be cancelled with this thread; the process exits around it.
  for (;;) sleep_on({}, Instant::max());
}

void Worker::run_calls() {
  for (std::packaged_task<void()>& call : calls_.take()) {
    call();
    --backlog_;
  }
}

void Worker::serve() {
  Pager& pager = parts_->pager;
  NodeStore& store = *parts_->store;
  transport::Spinner spinner(options_.spin, transport::Spinner::Role::worker);
  transport::Precedence precedence;
  const MissRhythm& rhythm = pager.rhythm();
  Instant next_look;
  while (!stopping_) {
    const Instant now = Clock::now();
    precedence.follow(spinner.is_resting(now), now);
    pager.set_host_busy(spinner.is_resting(now));
    if (pager.poll(now)) spinner.worked(now);
    if (tenant_has_left()) return;
    if (now >= next_housekeeping_) housekeep(now);
    const bool miss_expected =
        rhythm.woken && rhythm.pause < options_.spin && now - rhythm.woken_at < options_.spin;
    if (miss_expected && rhythm.woken_at == now && spinner.hand_over(now)) {
      pager.on_readable(*rhythm.woken);
      if (now < next_look + kLongestBlindness) continue;
    }
    const Instant due =
        std::min({pager.next_deadline(), store.next_deadline(), next_housekeeping_});
    // Waking a sleeping CPU costs more than the network, so a node's answer is waited for awake,
    // and so are the next of a series of misses, and an eviction that holds one up.
    const bool awake = due <= now ||
                       ((store.expects_answer_soon() || miss_expected || pager.expects_rows()) &&
                        spinner.spin(now)) ||
                       (pager.awaits_evictor() && spinner.stand_by(now)) ||
                       !pager.prepare_to_sleep() || !store.prepare_to_sleep();
    if (awake && store.busy() && now < next_look) continue;
    // The threads that a mover wakes fault again one by one, and are best read together after it.
    const bool is_gathering = !awake && pager.awaits_short_copies();
    if (is_gathering) sleep_on(std::array{store.movers().descriptor()}, due);
    dispatch(awake || is_gathering ? Duration{} : due - now);
    next_look = Clock::now() + kLookPeriod;
    if (calls_.has_messages()) run_calls();
  }
}

void Worker::dispatch(Duration timeout) {
  for (const std::uint64_t packed : parts_->poller.wait(timeout)) {
    const PollKey key = PollKey::unpack(packed);
    switch (key.kind) {
      case PollKey::Kind::userfault:
        parts_->pager.on_readable(key.number);
        break;
      case PollKey::Kind::gate:
        parts_->pager.on_fork_at_gate(key.number);
        break;
      case PollKey::Kind::evictor:
        parts_->admission.on_evictor(key.number);
        break;
      case PollKey::Kind::caller:
        parts_->admission.on_caller(key.number);
        break;
      case PollKey::Kind::interpreter:
        parts_->pager.on_findings(key.number);
        break;
      case PollKey::Kind::wake:
        break;
    }
  }
}

void Worker::housekeep(Instant now) {
  parts_->admission.sweep_absent();
  parts_->admission.tend_jobs();
  parts_->budgets.review();
  std::vector<std::pair<std::uint32_t, std::string>> jobs;
  for (Job* job : parts_->pager.jobs().all()) {
    jobs.emplace_back(job->user, job->name);
  }
  if (options_.tenants == nullptr) directory_.update(number_, jobs);
  next_housekeeping_ = jobs.empty() ? Instant::max() : now + parts_->budgets.period();
}

void remove_state(const std::filesystem::path& directory) {
  const std::filesystem::path doomed = directory.string() + ".old";
  std::error_code ignored;
  std::filesystem::remove_all(doomed, ignored);
  std::filesystem::rename(directory, doomed, ignored);
  std::filesystem::remove_all(doomed, ignored);
}

WorkerSnapshot snapshot_of(Worker::Parts& parts) {
  return take_snapshot(parts.pager, *parts.store);
}

std::vector<WorkerSnapshot> tenant_snapshots(Workers& workers) {
  const auto jobs_of = [](Worker::Parts& parts) {
    return WorkerSnapshot{.jobs = snapshot_of(parts).jobs};
  };
  return workers.ask_from(workers.shared.size(), jobs_of, std::chrono::seconds(1));
}

}  // namespace far
