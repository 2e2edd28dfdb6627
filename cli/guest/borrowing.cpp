#include "cli/guest/borrowing.h"

#include <fmt/core.h>
#include <linux/major.h>
#include <linux/rseq.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <fstream>

namespace far::cli {
namespace {

/// The kernel's own results for a call that is to start again.
constexpr long kRestart = -513;
constexpr long kRestartUnlessHandled = -514;

bool is_endless_device(pid_t pid, std::uint64_t descriptor) {
  // /dev/zero, /dev/full, /dev/random and /dev/urandom.
  constexpr std::array kMinors{5U, 7U, 8U, 9U};
  struct stat facts {};
  return ::stat(fmt::format("/proc/{}/fd/{}", pid, descriptor).c_str(), &facts) == 0 &&
         S_ISCHR(facts.st_mode) && major(facts.st_rdev) == MEM_MAJOR &&
         std::ranges::count(kMinors, minor(facts.st_rdev)) > 0;
}

}  // namespace

bool is_in_partial_call(pid_t pid) {
  constexpr std::array kSending{SYS_connect, SYS_write,    SYS_writev, SYS_sendto,
                                SYS_sendmsg, SYS_sendfile, SYS_splice};
  std::ifstream call(fmt::format("/proc/{}/syscall", pid));
  long number = -1;
  std::array<std::uint64_t, 4> words{};
  if (!(call >> number >> std::hex >> words[0] >> words[1] >> words[2] >> words[3])) return false;
  const std::uint64_t flags = number == SYS_recvfrom  ? words[3]
                              : number == SYS_recvmsg ? words[2]
                                                      : 0;
  return std::ranges::count(kSending, number) > 0 || (flags & MSG_WAITALL) != 0;
}

Borrowing::Borrowing(const Tracer& tracer, pid_t thread)
    : thread_(thread),
      registers_(Tracer::registers_of(thread)),
      signal_mask_(Tracer::set_signal_mask(thread, ~0ULL)) {
  undo_interruption();
  leave_restartable_sequence(tracer);
}

Borrowing::~Borrowing() {
  Tracer::set_registers(thread_, registers_);
  Tracer::set_signal_mask(thread_, signal_mask_);
}

void Borrowing::undo_interruption() {
  const auto number = static_cast<long>(registers_.orig_rax);
  auto result = static_cast<long>(registers_.rax);
  // Some calls, such as epoll_wait, fail after a stop.
  if (number >= 0 && number != SYS_connect && result == -EINTR) result = kRestartUnlessHandled;
  // These end early, and lose nothing by starting again.
  const bool is_read = number == SYS_read || number == SYS_readv || number == SYS_pread64;
  if (result > 0 &&
      (number == SYS_getrandom || (is_read && is_endless_device(thread_, registers_.rdi))))
    result = kRestart;
  registers_.rax = static_cast<std::uint64_t>(result);
}

/// The kernel would do this on the thread's return, but forgets once it has run elsewhere.
void Borrowing::leave_restartable_sequence(const Tracer& tracer) {
  __ptrace_rseq_configuration area{};
  ::ptrace(PTRACE_GET_RSEQ_CONFIGURATION, thread_, sizeof area, &area);
  if (area.rseq_abi_pointer == 0) return;
  const auto sequence = tracer.read<rseq_cs>(
      tracer.read<std::uint64_t>(area.rseq_abi_pointer + offsetof(rseq, rseq_cs)));
  if (registers_.rip - sequence.start_ip < sequence.post_commit_offset)
    registers_.rip = sequence.abort_ip;
}

}  // namespace far::cli
