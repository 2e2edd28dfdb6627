#include "cli/guest/tracer.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <array>
#include <thread>
#include <utility>

#include "base/error.h"

namespace far::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLongestStopping = 100ms;
constexpr Duration kLongestLoading = 5s;
constexpr int kCallStop = SIGTRAP | 0x80;

template <typename Address, typename Data>
void trace(__ptrace_request request, pid_t thread, Address address, Data data) {
  require(Status::of_call(::ptrace(request, thread, address, data)), "trace it");
}

bool is_event(int status) { return status >> 16 != 0; }

}  // namespace

Tracer::Tracer(pid_t pid) : pid_(pid) {
  trace(PTRACE_SEIZE, pid, 0L,
        long{PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC});
}

std::optional<int> Tracer::await(pid_t thread, bool patient) {
  int status = 0;
  // For any, since the end of the first thread is not reported before that of the others.
  const pid_t stopped = ::waitpid(-1, &status, __WALL | __WNOTHREAD | (patient ? 0 : WNOHANG));
  if (stopped == 0) return {};
  if (stopped < 0 || !WIFSTOPPED(status)) throw Error("it has ended");
  if (status >> 16 == PTRACE_EVENT_EXEC) {
    // Nothing may be written to the new program, which may have privileges.
    detach(stopped);
    throw Error("it has become another program");
  }
  if (stopped == thread) return status;
  newborn_ = stopped;
  return {};
}

bool Tracer::interrupt() {
  trace(PTRACE_INTERRUPT, pid_, 0L, 0L);
  for (const Instant end = Clock::now() + kLongestStopping; Clock::now() < end;) {
    const std::optional<int> status = await(pid_, false);
    if (!status) {
      std::this_thread::sleep_for(20us);
    } else if (!is_event(*status)) {
      // A signal came first, and has taken the place of the interruption.
      trace(PTRACE_INTERRUPT, pid_, 0L, 0L);
      trace(PTRACE_CONT, pid_, 0L, long{WSTOPSIG(*status)});
    } else {
      if (*status >> 16 != PTRACE_EVENT_STOP || WSTOPSIG(*status) != SIGTRAP) return false;
      const std::string path = fmt::format("/proc/{}/mem", pid_);
      memory_ = require(Fd::of_call(::open(path.c_str(), O_RDWR | O_CLOEXEC)), "open " + path);
      return true;
    }
  }
  return false;
}

pid_t Tracer::await_birth() {
  while (!newborn_) await(pid_, true);
  deadline_ = Clock::now() + kLongestLoading;
  return *newborn_;
}

Tracer::Stop Tracer::step(pid_t thread) {
  for (long signal = 0;;) {
    trace(PTRACE_SYSCALL, thread, 0L, signal);
    std::optional<int> stop;
    // The first thread's calls end by themselves, and must, or it could not be put back.
    while (!(stop = await(thread, thread == pid_)) &&
           (thread == pid_ || Clock::now() < deadline_)) {
      std::this_thread::yield();
    }
    if (!stop || (thread != pid_ && Clock::now() >= deadline_)) {
      if (!stop) trace(PTRACE_INTERRUPT, thread, 0L, 0L);
      while (!stop) stop = await(thread, true);
      return Stop::fault;
    }
    const int status = *stop;
    if (WSTOPSIG(status) == kCallStop) return Stop::call;
    // All signals but faults are blocked. A stop takes effect again when the thread is let go.
    signal = is_event(status) ? 0 : WSTOPSIG(status);
    if (signal != 0 && signal != SIGSTOP) return Stop::fault;
  }
}

long Tracer::call(pid_t thread, std::uint64_t place, long number,
                  std::initializer_list<std::uint64_t> words) {
  user_regs_struct registers = registers_of(thread);
  const std::array places{&registers.rdi, &registers.rsi, &registers.rdx,
                          &registers.r10, &registers.r8,  &registers.r9};
  for (std::size_t index = 0; index < places.size(); ++index) {
    *places[index] = index < words.size() ? words.begin()[index] : 0;
  }
  registers.rip = place;
  registers.rax = static_cast<std::uint64_t>(number);
  // So that the kernel does not take it for a call that is to be restarted.
  registers.orig_rax = UINT64_MAX;
  set_registers(thread, registers);
  for (int stop = 0; stop < 2; ++stop) {
    if (step(thread) != Stop::call) throw Error("it cannot make a system call");
  }
  return static_cast<long>(registers_of(thread).rax);
}

void Tracer::detach(pid_t thread) { ::ptrace(PTRACE_DETACH, thread, 0L, 0L); }

user_regs_struct Tracer::registers_of(pid_t thread) {
  user_regs_struct registers{};
  trace(PTRACE_GETREGS, thread, 0L, &registers);
  return registers;
}

void Tracer::set_registers(pid_t thread, const user_regs_struct& registers) {
  // This fails only once the thread is dying, which the next wait shows.
  ::ptrace(PTRACE_SETREGS, thread, 0L, &registers);
}

std::uint64_t Tracer::set_signal_mask(pid_t thread, std::uint64_t mask) {
  std::uint64_t before = 0;
  ::ptrace(PTRACE_GETSIGMASK, thread, sizeof before, &before);
  ::ptrace(PTRACE_SETSIGMASK, thread, sizeof mask, &mask);
  return before;
}

std::size_t Tracer::read(std::uint64_t address, std::span<std::byte> bytes) const {
  const ssize_t size =
      ::pread(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address));
  return static_cast<std::size_t>(std::max<ssize_t>(size, 0));
}

void Tracer::write(std::uint64_t address, std::span<const std::byte> bytes) const {
  const ssize_t size =
      ::pwrite(memory_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address));
  if (std::cmp_not_equal(size, bytes.size())) throw Error("cannot write to its memory");
}

}  // namespace far::cli
