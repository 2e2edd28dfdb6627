// far-offload runs one job of proto/offload_job.h for far-memnode, which starts it anew for each.
//
// It has no libc, since nothing may stay mapped outside kSandboxRange: a stray pointer must fault,
// and never read something of the sandbox's own.

#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>

#include "proto/offload_job.h"

namespace far::offload {
namespace {

constexpr long kDeskFile = 3;
constexpr long kPagesFile = 4;
constexpr long kNobody = 65534;
constexpr std::uint64_t kStart = kSandboxRange.first.address();
constexpr std::uint64_t kStackSize = mib(8).count;
constexpr std::uint64_t kStack = kStart + mib(16).count;
constexpr std::uint64_t kImage = kStart + mib(32).count;
constexpr std::uint64_t kDesk = kStart + mib(48).count;
constexpr std::uint64_t kEndOfAddresses = (1ULL << 47U) - kPageSize;
static_assert(kDesk + sizeof(Desk) <= kSandboxRange.end.address());

template <typename A = long, typename B = long, typename C = long>
long call(long number, A a = 0, B b = 0, C c = 0, long d = 0, long e = 0, long f = 0) {
  register long fourth asm("r10") = d;
  register long fifth asm("r8") = e;
  register long sixth asm("r9") = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(fourth), "r"(fifth), "r"(sixth)
               : "rcx", "r11", "memory");
  return number;
}

[[noreturn]] void end(Ending ending) {
  for (;;) call(SYS_exit_group, static_cast<long>(ending));
}

void must(long returned) {
  if (returned < 0) end(Ending::no_sandbox);
}

void map(std::uint64_t address, std::uint64_t size, long protection, long flags, long file,
         std::uint64_t offset = 0) {
  if (call(SYS_mmap, address, size, protection, flags | MAP_FIXED_NOREPLACE, file,
           static_cast<long>(offset)) != static_cast<long>(address)) {
    end(Ending::no_mapping);
  }
}

void give_up_privileges(std::uint64_t parent) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> held{};
  must(call(SYS_capget, &header, held.data()));
  // These fail where root lacks the capability, as in a container, and then are not needed.
  if (call(SYS_geteuid) == 0) {
    call(SYS_setgroups);
    call(SYS_setresgid, kNobody, kNobody, kNobody);
    call(SYS_setresuid, kNobody, kNobody, kNobody);
  }
  if ((held[0].permitted | held[1].permitted) != 0) {
    held = {};
    must(call(SYS_capset, &header, held.data()));
  }
  // A core would hold the host's data.
  must(call(SYS_prctl, long{PR_SET_DUMPABLE}));
  must(call(SYS_prctl, long{PR_SET_PDEATHSIG}, long{SIGKILL}));
  if (call(SYS_getppid) != static_cast<long>(parent)) end(Ending::no_sandbox);
  call(SYS_setpriority, long{PRIO_PROCESS}, 0L, 10L);
}

void forbid_all_but_exit() {
  std::array<sock_filter, 6> rules{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 0, 3),
       BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog program{rules.size(), rules.data()};
  must(call(SYS_close_range, 0L, long{~0U}));
  must(call(SYS_prctl, long{PR_SET_NO_NEW_PRIVS}, 1L));
  must(call(SYS_prctl, long{PR_SET_SECCOMP}, long{SECCOMP_MODE_FILTER}, &program));
}

void run_slices(Desk& desk) {
  const Job job = desk.job;
  const auto body = reinterpret_cast<Body>(kImage + job.shape.entry);
  std::size_t used = 0;
  for (const Slice slice : std::span(desk.slices.data(), desk.slice_count)) {
    const std::size_t log_start = used + sizeof(Outcome) + size_of_state(job.shape);
    if (log_start > desk.output.size()) end(Ending::too_much_output);
    Values values = is_parallel(job.shape) ? start_of(job.shape, job.values, job.steps, slice.first)
                                           : job.values;
    LogWriter log(std::span(desk.output).subspan(log_start));
    __builtin_ia32_ldmxcsr(job.mxcsr);
    const std::uint64_t done = body(&values, slice.count, &log);
    if (log.has_overflowed()) end(Ending::too_much_output);
    const Outcome outcome{slice, done, log.bytes().size()};
    std::memcpy(&desk.output[used], &outcome, sizeof outcome);
    std::memcpy(&desk.output[used + sizeof outcome], values.data(), size_of_state(job.shape));
    used = log_start + outcome.log_size;
    if (done < slice.count) break;
  }
  desk.output_size = used;
}

[[noreturn]] void serve() {
  must(call(SYS_munmap, 0L, kStart));
  must(
      call(SYS_munmap, kSandboxRange.end.address(), kEndOfAddresses - kSandboxRange.end.address()));
  map(kDesk, sizeof(Desk), PROT_READ | PROT_WRITE, MAP_SHARED, kDeskFile);
  map(kImage, kLargestImage, PROT_READ | PROT_EXEC, MAP_PRIVATE, kDeskFile);
  Desk& desk = *reinterpret_cast<Desk*>(kDesk);
  Pages used;
  for (const PageRange range : std::span(desk.ranges.data(), desk.range_count)) {
    used = place_in_file(range, used);
    map(range.first.address(), range.length(), PROT_READ, MAP_SHARED | MAP_POPULATE, kPagesFile,
        to_bytes(used).count);
    used += range.size();
  }
  give_up_privileges(desk.parent);
  forbid_all_but_exit();
  run_slices(desk);
  end(Ending::done);
}

}  // namespace

extern "C" [[noreturn]] __attribute__((force_align_arg_pointer)) void far_start() {
  map(kStack, kStackSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  asm volatile("mov %0, %%rsp; call *%1" : : "r"(kStack + kStackSize), "r"(serve) : "memory");
  __builtin_unreachable();
}

}  // namespace far::offload

// The compiler may call these.
extern "C" void* memcpy(void* target, const void* source, std::size_t size) noexcept {
  void* next = target;
  asm volatile("rep movsb" : "+D"(next), "+S"(source), "+c"(size) : : "memory");
  return target;
}

extern "C" void* memset(void* target, int value, std::size_t size) noexcept {
  void* next = target;
  asm volatile("rep stosb" : "+D"(next), "+c"(size) : "a"(value) : "memory");
  return target;
}
