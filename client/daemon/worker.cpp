#include "client/daemon/worker.h"

#include <pthread.h>

#include <random>

#include "base/log.h"
#include "transport/spinner.h"

namespace far {
namespace {

/// Each look at the other descriptors delays the look for a node's answer.
constexpr Duration kLookPeriod = std::chrono::microseconds(10);
constexpr Duration kLongestBlindness = std::chrono::microseconds(100);

Roster::TokenSource tokens_of(std::size_t worker) {
  return [worker, entropy = std::make_shared<std::random_device>("/dev/urandom")] {
    std::uniform_int_distribution<std::uint64_t> any;
    return shim::Token{any(*entropy) / Worker::kMost * Worker::kMost + worker, any(*entropy)};
  };
}

}  // namespace

Worker::Parts::Parts(std::size_t number, const WorkerOptions& options, const Fd& device)
    : store(open_store(options.store)),
      tables(options.store.state_dir),
      pager(tables, *store, tokens_of(number)),
      budgets(number, *options.ledger, pager.roster()),
      reception(poller, pager, *store, device, budgets) {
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
  std::packaged_task<void()> task([this, &inherited] {
    parts_ = std::make_unique<Parts>(number_, options_, device_);
    require(parts_->poller.add(errands_.descriptor(), PollKey{}.packed()), "start a worker");
    parts_->reception.recover(inherited);
    parts_->store->finish_recovery();
    housekeep(Clock::now());
    // Programs that are running need this daemon, whatever the state of the nodes.
    const std::optional<std::string> problem = parts_->store->why_no_node();
    if (problem && parts_->pager.roster().process_count() == 0) {
      log::warning("no memory node answers, so pages stay local until one does: {}", *problem);
    }
  });
  std::future<void> result = task.get_future();
  errands_.post(std::move(task));
  return result;
}

void Worker::start() {
  call([this](Parts&) { serving_ = true; });
}

void Worker::admit(Caller caller) {
  call([this, caller = std::move(caller)](Parts& parts) mutable {
    const std::uint32_t user = caller.user;
    const std::string job(caller.hello ? caller.hello->job.view() : "");
    parts.reception.admit(std::move(caller));
    directory_.arrived(user, job);
    next_housekeeping_ = std::min(next_housekeeping_, Clock::now() + parts.budgets.period());
  });
}

bool Worker::stop() {
  std::future<bool> emptied = call([this](Parts& parts) {
    stopping_ = true;
    dispatch({});
    parts.reception.sweep_absent();
    parts.pager.drop_ended();
    parts.reception.tend_jobs();
    if (parts.pager.roster().process_count() > 0) return false;
    parts.store->close();
    return true;
  });
  return emptied.get();
}

void Worker::run() {
  ::pthread_setname_np(::pthread_self(), "far-worker");
  while (!serving_ && !stopping_) {
    sleep_on(std::array{errands_.descriptor()}, Instant::max());
    run_errands();
  }
  serve();
  // The transport's requests would be cancelled with this thread; the process exits around it.
  for (;;) sleep_on({}, Instant::max());
}

void Worker::run_errands() {
  for (std::packaged_task<void()>& errand : errands_.take()) errand();
}

void Worker::serve() {
  Pager& pager = parts_->pager;
  NodeStore& store = *parts_->store;
  transport::Spinner spinner(options_.spin, transport::Spinner::Role::worker);
  const MissRhythm& rhythm = pager.rhythm();
  Instant next_look;
  while (!stopping_) {
    const Instant now = Clock::now();
    if (pager.poll(now)) spinner.worked(now);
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
    // and so is the next of a series of misses.
    const bool awake = due <= now || ((store.busy() || miss_expected) && spinner.spin(now)) ||
                       !store.prepare_to_sleep();
    if (awake && store.busy() && now < next_look) continue;
    dispatch(awake ? Duration{} : due - now);
    next_look = Clock::now() + kLookPeriod;
    if (errands_.has_messages()) run_errands();
  }
}

void Worker::dispatch(Duration patience) {
  for (const std::uint64_t packed : parts_->poller.wait(patience)) {
    const PollKey key = PollKey::unpack(packed);
    switch (key.kind) {
      case PollKey::Kind::userfault:
        parts_->pager.on_readable(key.number);
        break;
      case PollKey::Kind::evictor:
        parts_->reception.on_evictor(key.number);
        break;
      case PollKey::Kind::caller:
        parts_->reception.on_caller(key.number);
        break;
      case PollKey::Kind::wake:
        break;
    }
  }
}

void Worker::housekeep(Instant now) {
  parts_->reception.sweep_absent();
  parts_->reception.tend_jobs();
  parts_->budgets.review();
  std::vector<std::pair<std::uint32_t, std::string>> jobs;
  for (const auto& [index, job] : parts_->pager.roster().jobs()) {
    jobs.emplace_back(job->user, job->name);
  }
  directory_.update(number_, jobs);
  next_housekeeping_ = jobs.empty() ? Instant::max() : now + parts_->budgets.period();
}

}  // namespace far
