// crash MIB STEP... fills a heap in which every word tells its place, prints its pid and the heap's
// address, and takes the steps, which kSteps lists. Most of them end it with a core dump.

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <functional>
#include <iostream>
#include <map>
#include <span>
#include <thread>

namespace {

constexpr std::size_t kWordsInPage = 512;
/// These are cleared late, so that the nodes still have their old bytes.
constexpr std::size_t kClearedPages = 4;

std::span<volatile std::uint64_t> heap;

void fill(std::uint64_t version) {
  for (std::size_t word = 0; word < heap.size(); ++word) heap[word] = version << 32U | word;
}

void announce() {
  fmt::print("{} {}\n", ::getpid(), reinterpret_cast<std::uintptr_t>(heap.data()));
  std::fflush(stdout);
}

[[gnu::noinline]] void write_to_nowhere() {
  volatile std::uintptr_t nowhere = 0x40;
  *reinterpret_cast<volatile int*>(nowhere) = 1;
}

[[gnu::noinline]] int recurse(int depth) {
  volatile char frame[512]{};
  return depth < 0 ? 0 : recurse(depth + 1 + frame[0]) + frame[1];
}

void handle(int number, sighandler_t handler, unsigned flags = 0) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  ::sigaction(number, &action, nullptr);
}

void reset_and_raise(int number) {
  std::signal(number, SIG_DFL);
  ::kill(::getpid(), number);
}

void do_nothing(int) {}

void block_signals(std::uint64_t mask) {
  ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof mask);
}

/// The kernel then ends the process with no handler's help.
void block_every_signal() { block_signals(~0ULL); }

void describe(const char* when) {
  const auto name = [](sighandler_t handler) {
    if (handler == SIG_DFL) return "default";
    return handler == SIG_IGN ? "ignore" : handler == do_nothing ? "own" : "foreign";
  };
  for (int number = 1; number <= SIGSYS; ++number) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    fmt::print("{} {} {} {:x} {}\n", when, number, name(action.sa_handler), action.sa_flags,
               ::sigismember(&action.sa_mask, SIGINT));
  }
  stack_t stack{};
  ::sigaltstack(nullptr, &stack);
  fmt::print("{} stack {} {}\n", when, stack.ss_flags, stack.ss_size);
}

void change_dispositions() {
  describe("start");
  fmt::print("{}\n", std::signal(SIGSEGV, do_nothing) == SIG_DFL);
  handle(SIGABRT, do_nothing, SA_NODEFER);
  handle(SIGBUS, do_nothing, SA_RESETHAND | SA_RESTART);
  handle(SIGQUIT, SIG_IGN);
  fmt::print("{}\n", ::sysv_signal(SIGFPE, do_nothing) == SIG_DFL);
  static std::array<char, 65536> memory;
  stack_t stack{.ss_sp = memory.data(), .ss_size = memory.size()};
  ::sigaltstack(&stack, nullptr);
  describe("set");
  for (const int number : {SIGSEGV, SIGABRT, SIGBUS, SIGQUIT, SIGFPE}) ::raise(number);
  describe("raised");
  fmt::print("{}\n", std::signal(SIGABRT, SIG_DFL) == do_nothing);
  handle(SIGSEGV, SIG_DFL, SA_RESTART);
  stack = {.ss_flags = SS_DISABLE};
  ::sigaltstack(&stack, nullptr);
  describe("reset");
}

void go_on_in_child() {
  if (const pid_t child = ::fork(); child != 0) {
    int status = 0;
    ::waitpid(child, &status, 0);
    std::exit(WIFSIGNALED(status) && WCOREDUMP(status) ? 0 : 1);
  }
}

/// Rewrites the heap with the same words, so that pages are on their way at any moment.
void churn() {
  std::thread([] {
    for (;;) {
      for (std::size_t word = kClearedPages * kWordsInPage; word < heap.size(); ++word) {
        heap[word] = 1ULL << 32U | word;
      }
    }
  }).detach();
  std::this_thread::sleep_for(std::chrono::milliseconds(30 + ::getpid() % 20));
}

/// The fatal signal's own handler is what blocks signals there, and then waits.
void await_crash_of(pid_t thread) {
  for (;;) {
    std::string status(4096, '\0');
    std::FILE* file = std::fopen(fmt::format("/proc/self/task/{}/status", thread).c_str(), "r");
    status.resize(std::fread(status.data(), 1, status.size(), file));
    std::fclose(file);
    if (status.find("SigBlk:\t0000000000000000") == std::string::npos &&
        status.find("State:\tS") != std::string::npos) {
      return;
    }
  }
}

/// Once a crash has taken long enough for it to notice, it ends the process as a success. One that
/// `is_late` takes no signal till then, like a thread that is just starting.
void exit_if_crash_is_slow(bool is_late) {
  static std::atomic<int> steps = 0;
  std::thread([is_late, main = ::gettid()] {
    if (is_late) block_every_signal();
    ++steps;
    // pthread_create blocks signals too.
    while (steps < 2) std::this_thread::yield();
    await_crash_of(main);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    block_signals(0);
    ::_exit(0);
  }).detach();
  ++steps;
  while (steps < 2) std::this_thread::yield();
}

void limit_cores(rlim_t size) {
  const rlimit limit{size, RLIM_INFINITY};
  ::setrlimit(RLIMIT_CORE, &limit);
}

const std::map<std::string, std::function<void()>> kSteps{
    {"abort", std::abort},
    {"quit", [] { std::raise(SIGQUIT); }},
    {"fault", write_to_nowhere},
    {"fault-in-thread", [] { std::thread(write_to_nowhere).join(); }},
    {"overflow", [] { recurse(0); }},
    {"overflow-in-thread", [] { std::thread(recurse, 0).join(); }},
    {"handle-and-raise", [] { handle(SIGSEGV, reset_and_raise, SA_NODEFER); }},
    {"handle-once", [] { handle(SIGSEGV, do_nothing, SA_RESETHAND); }},
    {"handle-abort", [] { handle(SIGABRT, do_nothing); }},
    {"block", block_every_signal},
    {"no-core", [] { limit_cores(0); }},
    {"undumpable", [] { ::prctl(PR_SET_DUMPABLE, 0); }},
    {"dispositions", change_dispositions},
    {"fork", go_on_in_child},
    {"churn", churn},
    {"rival", [] { exit_if_crash_is_slow(false); }},
    {"late-rival", [] { exit_if_crash_is_slow(true); }},
    {"pause", [] { std::cin.get(); }},
};

}  // namespace

int main(int argc, char** argv) {
  const std::size_t size = std::stoul(argv[1]) << 20U;
  limit_cores(RLIM_INFINITY);
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  heap = {static_cast<std::uint64_t*>(memory), size / sizeof(std::uint64_t)};
  fill(1);
  for (volatile std::uint64_t& word : heap.first(kClearedPages * kWordsInPage)) word = 0;
  announce();
  for (int index = 2; index < argc; ++index) kSteps.at(argv[index])();
}
