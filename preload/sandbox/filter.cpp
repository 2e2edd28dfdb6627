#include "preload/sandbox/filter.h"

#include <linux/audit.h>
#include <linux/sched.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <optional>

namespace far::shim {
namespace {

struct Call {
  int number = 0;
  /// Those that filters are known to look at.
  std::uint64_t first = 0;
  std::uint64_t second = 0;
};

constexpr std::uint64_t kThread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                                  CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID |
                                  CLONE_CHILD_CLEARTID;

constexpr auto kNeededWithArguments = std::to_array<Call>({
    {SYS_clone, kThread},
    {SYS_ioctl, 0, UFFDIO_REGISTER},
    {SYS_prctl, PR_SET_NAME},
    {SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC},
});
constexpr std::array kNeeded{
    SYS_close,          SYS_close_range,  SYS_connect,  SYS_exit,       SYS_fcntl,
    SYS_futex,          SYS_getpid,       SYS_gettid,   SYS_lseek,      SYS_madvise,
    SYS_mincore,        SYS_mmap,         SYS_mprotect, SYS_munmap,     SYS_openat,
    SYS_pread64,        SYS_pselect6,     SYS_read,     SYS_recvmsg,    SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sendmsg,  SYS_setsockopt, SYS_tgkill};
/// The shim does without these if they fail.
constexpr std::array kTried{SYS_capget,          SYS_clone3,
                            SYS_fstat,           SYS_fstatfs,
                            SYS_getcwd,          SYS_getdents64,
                            SYS_getrandom,       SYS_io_uring_register,
                            SYS_io_uring_setup,  SYS_msync,
                            SYS_munlock,         SYS_newfstatat,
                            SYS_recvfrom,        SYS_rseq,
                            SYS_rt_sigtimedwait, SYS_sched_getaffinity,
                            SYS_sched_yield,     SYS_set_robust_list,
                            SYS_sigaltstack,     SYS_signalfd4,
                            SYS_timer_create,    SYS_timer_delete,
                            SYS_timer_settime};

std::optional<std::uint32_t> compute(unsigned operation, std::uint32_t left, std::uint32_t right) {
  constexpr std::uint32_t kShifts = 31;
  switch (operation) {
    case BPF_ADD:
      return left + right;
    case BPF_SUB:
      return left - right;
    case BPF_MUL:
      return left * right;
    case BPF_DIV:
      return right == 0 ? std::nullopt : std::optional(left / right);
    case BPF_AND:
      return left & right;
    case BPF_OR:
      return left | right;
    case BPF_XOR:
      return left ^ right;
    case BPF_LSH:
      return left << (right & kShifts);
    case BPF_RSH:
      return left >> (right & kShifts);
    case BPF_NEG:
      return -left;
    default:
      return {};
  }
}

std::uint32_t length_of_jump(const sock_filter& jump, std::uint32_t left, std::uint32_t right) {
  switch (BPF_OP(jump.code)) {
    case BPF_JEQ:
      return left == right ? jump.jt : jump.jf;
    case BPF_JGT:
      return left > right ? jump.jt : jump.jf;
    case BPF_JGE:
      return left >= right ? jump.jt : jump.jf;
    case BPF_JSET:
      return (left & right) != 0 ? jump.jt : jump.jf;
    default:
      return jump.k;
  }
}

struct Machine {
  std::optional<std::uint32_t> load(const sock_filter& step) const {
    if (BPF_MODE(step.code) == BPF_IMM) return step.k;
    if (BPF_MODE(step.code) == BPF_LEN) return sizeof call;
    if (BPF_MODE(step.code) == BPF_MEM) return memory[step.k % memory.size()];
    std::uint32_t word = 0;
    if (step.k > sizeof call - sizeof word) return {};
    std::memcpy(&word, reinterpret_cast<const std::byte*>(&call) + step.k, sizeof word);
    return word;
  }

  const seccomp_data& call;
  std::array<std::uint32_t, BPF_MEMWORDS> memory{};
};

std::uint32_t action_on(std::span<const sock_filter> filter, Call call) {
  const seccomp_data data{
      .nr = call.number, .arch = AUDIT_ARCH_X86_64, .args = {call.first, call.second}};
  return run_filter(filter, data) & SECCOMP_RET_ACTION_FULL;
}

bool allows(std::span<const sock_filter> filter, Call call) {
  const std::uint32_t action = action_on(filter, call);
  return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
}

}  // namespace

std::uint32_t run_filter(std::span<const sock_filter> filter, const seccomp_data& call) {
  Machine machine{call};
  std::optional<std::uint32_t> a = 0;
  std::optional<std::uint32_t> x = 0;
  for (std::size_t next = 0; next < filter.size() && a && x;) {
    const sock_filter& step = filter[next++];
    const std::uint32_t operand = BPF_SRC(step.code) == BPF_X ? *x : step.k;
    switch (BPF_CLASS(step.code)) {
      case BPF_LD:
        a = machine.load(step);
        break;
      case BPF_LDX:
        x = machine.load(step);
        break;
      case BPF_ST:
        machine.memory[step.k % BPF_MEMWORDS] = *a;
        break;
      case BPF_STX:
        machine.memory[step.k % BPF_MEMWORDS] = *x;
        break;
      case BPF_ALU:
        a = compute(BPF_OP(step.code), *a, operand);
        break;
      case BPF_JMP:
        next += length_of_jump(step, *a, operand);
        break;
      case BPF_RET:
        return BPF_RVAL(step.code) == BPF_A ? *a : step.k;
      default:
        BPF_MISCOP(step.code) == BPF_TAX ? x = a : a = x;
    }
  }
  return SECCOMP_RET_KILL_THREAD;
}

bool allows_blocking_signals(std::span<const sock_filter> filter) {
  return allows(filter, {SYS_rt_sigprocmask, SIG_SETMASK});
}

bool leaves_room_for_shim(std::span<const sock_filter> filter) {
  const auto is_allowed = [&](Call call) { return allows(filter, call); };
  const auto is_harmless = [&](int number) {
    return is_allowed({number}) || action_on(filter, {number}) == SECCOMP_RET_ERRNO;
  };
  return std::ranges::all_of(kNeededWithArguments, is_allowed) &&
         std::ranges::all_of(kNeeded, [&](int number) { return is_allowed({number}); }) &&
         std::ranges::all_of(kTried, is_harmless);
}

}  // namespace far::shim
