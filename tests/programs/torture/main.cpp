// Applies random memory operations from several threads to far memory and to a model, and compares
// every byte. A seed fixes each thread's choices, but not how the threads interleave.

#include <getopt.h>
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "tests/programs/compat/expect.h"
#include "tests/programs/torture/worker.h"

namespace far::torture {
namespace {

using compat::fail;
using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

constexpr std::size_t kMostThreads = 16;
constexpr std::size_t kCommonsSize = 4 * kMiB;
constexpr seconds kProgressInterval{10};
constexpr std::chrono::milliseconds kTimeBeforeAttaching{700};
constexpr const char* kUsage =
    "usage: torture [--seed N] [--seconds N] [--threads 1..16] [--hang-seconds N] [--native]\n"
    "--native runs without the shim, and so without the proof that pages left";

struct Options {
  std::uint64_t seed = 1;
  std::uint64_t seconds = 10;
  std::uint64_t threads = 4;
  std::uint64_t hang_seconds = 60;
  bool native = false;
};

std::uint64_t parse_number(const char* text) {
  std::uint64_t number = 0;
  const char* end = text + std::strlen(text);
  const auto [stop, error] = std::from_chars(text, end, number);
  if (error != std::errc{} || stop != end) fail("torture: \"%s\" is not a whole number", text);
  return number;
}

Options parse_options(int count, char** arguments) {
  const auto flags = std::to_array<option>({{"seed", required_argument, nullptr, 's'},
                                            {"seconds", required_argument, nullptr, 'd'},
                                            {"threads", required_argument, nullptr, 't'},
                                            {"hang-seconds", required_argument, nullptr, 'h'},
                                            {"native", no_argument, nullptr, 'n'},
                                            {}});
  Options options;
  for (int flag = 0; (flag = getopt_long(count, arguments, "", flags.data(), nullptr)) != -1;) {
    if (flag == 's') options.seed = parse_number(optarg);
    if (flag == 'd') options.seconds = parse_number(optarg);
    if (flag == 't') options.threads = parse_number(optarg);
    if (flag == 'h') options.hang_seconds = parse_number(optarg);
    if (flag == 'n') options.native = true;
    if (flag == '?') fail("%s", kUsage);
  }
  if (optind < count || options.threads == 0 || options.threads > kMostThreads) fail("%s", kUsage);
  return options;
}

/// A worker, its thread, and when it was last seen to make progress.
struct Runner {
  Worker* worker = nullptr;
  std::thread thread;
  std::atomic<bool> done = false;
  std::uint64_t operations_seen = 0;
  Clock::time_point last_progress = Clock::now();
};

/// The shim never sees a raw mmap, so the model cannot suffer from the faults that it looks for.
Worker* new_local_worker(const Options& options, unsigned index, Memory commons) {
  const Memory room =
      compat::kRaw.map(nullptr, sizeof(Worker), compat::kReadWrite, compat::kAnonymous);
  EXPECT(!room.empty());
  return new (room.data()) Worker(options.seed, index, options.threads, commons);
}

std::uint64_t total(std::span<const Runner> runners, std::atomic<std::uint64_t> Tally::*counter) {
  std::uint64_t sum = 0;
  for (const Runner& runner : runners) sum += runner.worker->tally().*counter;
  return sum;
}

void print_progress(const char* state, std::span<const Runner> runners) {
  compat::say("seed %lu %s: %lu operations, %lu forks, %lu MiB compared, %lu sampled pages remote",
              run_seed, state, total(runners, &Tally::operations), total(runners, &Tally::forks),
              total(runners, &Tally::compared_bytes) / kMiB, total(runners, &Tally::remote_pages));
}

void fail_if_stuck(Runner& runner, seconds patience) {
  const Tally& tally = runner.worker->tally();
  if (std::exchange(runner.operations_seen, tally.operations) != tally.operations) {
    runner.last_progress = Clock::now();
  }
  if (Clock::now() - runner.last_progress < patience) return;
  compat::complain("HANG with seed %lu: a thread of process %d has spent %ld s in \"%s\"", run_seed,
                   getpid(), patience.count(), tally.doing.load());
  runner.worker->print_current_history();
  _exit(1);
}

/// Touches no far memory, so that it still runs when faults are no longer answered.
void watch(std::span<Runner> runners, seconds patience) {
  auto next_line = Clock::now();
  for (bool running = true; running;) {
    usleep(100'000);
    running = false;
    for (Runner& runner : runners) {
      if (runner.done) continue;
      running = true;
      fail_if_stuck(runner, patience);
    }
    if (Clock::now() < next_line) continue;
    print_progress("running", runners);
    next_line += kProgressInterval;
  }
}

/// With a large FAR_MIN_HEAP, this is what makes the shim attach, while the workers are busy.
void reserve_much() {
  constexpr std::size_t kPastMinHeap = 2048 * kMiB;
  EXPECT(compat::kLibc.unmap(compat::map_far(kPastMinHeap, PROT_NONE)) == 0);
}

thread_local const Worker* own_worker = nullptr;

void report_crash(int signal, siginfo_t* facts, void*) {
  compat::complain("SIG%s with seed %lu in process %d at %p", sigabbrev_np(signal), run_seed,
                   getpid(), facts->si_addr);
  if (own_worker != nullptr) own_worker->print_current_history();
  _exit(1);
}

void run(const Options& options) {
  run_seed = options.seed;
  struct sigaction on_crash {};
  on_crash.sa_sigaction = report_crash;
  on_crash.sa_flags = SA_SIGINFO;
  for (const int signal : {SIGBUS, SIGSEGV}) EXPECT(sigaction(signal, &on_crash, nullptr) == 0);
  const Memory commons = compat::map_far(kCommonsSize);
  // Not in this thread, which must never wait for fard.
  std::thread attaching([&] {
    if (options.seconds > 0) std::this_thread::sleep_for(kTimeBeforeAttaching);
    reserve_much();
  });
  const auto deadline = Clock::now() + seconds(options.seconds);
  std::array<Runner, kMostThreads> storage;
  const std::span runners = std::span(storage).first(options.threads);
  for (unsigned index = 0; Runner & runner : runners) {
    runner.worker = new_local_worker(options, index++, commons);
    runner.thread = std::thread([&runner, deadline] {
      own_worker = runner.worker;
      runner.worker->start();
      while (Clock::now() < deadline) runner.worker->step();
      runner.worker->finish();
      runner.done = true;
    });
  }
  watch(runners, seconds(options.hang_seconds));
  attaching.join();
  for (Runner& runner : runners) runner.thread.join();
  if (!options.native && total(runners, &Tally::remote_pages) == 0) {
    fail("torture: no page ever left; run it under `far run --local 16M`, or pass --native");
  }
  print_progress("passed", runners);
}

}  // namespace
}  // namespace far::torture

int main(int count, char** arguments) {
  far::torture::run(far::torture::parse_options(count, arguments));
}
