// The calls with which a program shuts itself in. The shim's threads must neither make them fail,
// nor keep what the program has given up.

#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <optional>
#include <utility>

#include "preload/evictor/thread_watch.h"
#include "preload/heap/heap.h"
#include "preload/heap/next_allocator.h"
#include "preload/interpose/growth_watch.h"
#include "preload/interpose/lifecycle.h"
#include "preload/interpose/setuid_family.h"
#include "preload/interpose/system_call.h"
#include "preload/report.h"
#include "preload/sandbox/filter.h"
#include "preload/sandbox/mark.h"

namespace far::shim {
namespace {

using sandbox::Mark;

/// jemalloc asks the kernel many things as it starts.
void start_allocator() {
  if (next_allocator.malloc != nullptr) return;
  if (void* block = heap::allocate(0, 1, heap::kNaturalAlignment)) heap::release(block);
}

long confine(const SystemCall& call, bool all_threads) {
  const bool was_confined = is_confined;
  if (!was_confined) sandbox::raise_mark(Mark::confined);
  if (shares_memory_with_parent()) return call.pass_on();
  if (!was_confined && this_process().known) start_allocator();
  std::optional<EvictorPause> pause;
  if (all_threads && !was_confined) pause.emplace();
  is_confined = true;
  const long result = call.pass_on();
  if (result >= 0 || was_confined) return result;
  is_confined = false;
  sandbox::undo_mark();
  return result;
}

long load_filter(const SystemCall& call, const void* address, bool all_threads) {
  const auto* program = static_cast<const sock_fprog*>(address);
  // Looking at the filter takes a call that an earlier one may forbid.
  if (is_confined && this_process().channel == nullptr) return call.pass_on();
  if (!kernel::is_readable(program, sizeof *program) ||
      !kernel::is_readable(program->filter, program->len * sizeof(sock_filter))) {
    return call.pass_on();
  }
  const std::span filter(program->filter, program->len);
  if (leaves_room_for_shim(filter)) return call.pass_on();
  const long result = confine(call, all_threads);
  if (result >= 0 && !allows_blocking_signals(filter)) LayoutLock::may_block_signals = false;
  return result;
}

long set_seccomp(const SystemCall& call) {
  const auto& [a, b, c, d, e, f] = call.words;
  if (call.number == SYS_prctl) {
    return b == SECCOMP_MODE_STRICT ? confine(call, false) : load_filter(call, pointer(c), false);
  }
  if (integer(a) == SECCOMP_SET_MODE_STRICT && integer(b) == 0) return confine(call, false);
  if (integer(a) != SECCOMP_SET_MODE_FILTER) return call.pass_on();
  return load_filter(call, pointer(c), (b & SECCOMP_FILTER_FLAG_TSYNC) != 0);
}

/// Some namespaces are only for a process with one thread.
long change_namespace(const SystemCall& call) {
  const long result = call.pass_on();
  const bool needs_one_thread = result != 0 && (errno == EINVAL || errno == EUSERS);
  if (!needs_one_thread || thread_count::of_program() != 1 || is_confined) return result;
  const EvictorPause pause;
  return call.pass_on();
}

long register_own_userfault(const SystemCall& call) {
  const long result = call.pass_on();
  if (result == 0 || errno != EBUSY || !is_involved()) return result;
  const uffdio_range& range = static_cast<const uffdio_register*>(pointer(call.words[2]))->range;
  const LayoutLock lock;
  if (!tracker::release(PageRange::covering(range.start, Bytes{range.len}))) return result;
  static constinit bool has_said = false;
  if (!std::exchange(has_said, true)) {
    report({program_invocation_short_name,
            " serves some memory's faults itself, so that stays local"});
  }
  return call.pass_on();
}

int call_through(libc::AnyFunction& function, long number, std::array<long, 6> words) {
  const SystemCall call{number, words, &function};
  return integer(is_about_sandbox(call) ? enter_sandbox(call) : call.pass_on());
}

}  // namespace

bool is_about_sandbox(const SystemCall& call) {
  switch (call.number) {
    case SYS_ioctl:
      return static_cast<unsigned>(call.words[1]) == UFFDIO_REGISTER && role == Role::program;
    case SYS_prctl:
      return integer(call.words[0]) == PR_SET_SECCOMP;
    case SYS_capset:
    case SYS_chroot:
    case SYS_landlock_restrict_self:
    case SYS_pivot_root:
    case SYS_seccomp:
    case SYS_setns:
    case SYS_unshare:
      return true;
    default:
      return false;
  }
}

long enter_sandbox(const SystemCall& call) {
  ensure_started();
  if (call.number == SYS_ioctl) return register_own_userfault(call);
  const growth_watch::Pause pause;
  const bool changes_mounts = call.number == SYS_chroot || call.number == SYS_pivot_root ||
                              call.number == SYS_setns ||
                              (call.number == SYS_unshare && (call.words[0] & CLONE_NEWNS) != 0);
  if (changes_mounts && !is_confined) sandbox::raise_mark(Mark::enclosed);
  if (call.number == SYS_prctl || call.number == SYS_seccomp) return set_seccomp(call);
  if (call.number == SYS_setns || call.number == SYS_unshare) return change_namespace(call);
  const long result = call.pass_on();
  if (call.number == SYS_capset && result == 0) pass_capabilities_to_evictor();
  return result;
}

}  // namespace far::shim

using namespace far::shim;

// Under other names, since libc declares them variadic, with other types, or not at all.
#define FAR_INTERPOSE(name)                                                                  \
  FAR_EXPORT int far_##name(long a, long b, long c, long d, long e) noexcept __asm__(#name); \
  int far_##name(long a, long b, long c, long d, long e) noexcept {                          \
    return call_through(libc::name, SYS_##name, {a, b, c, d, e});                            \
  }

FAR_INTERPOSE(capset)
FAR_INTERPOSE(chroot)
FAR_INTERPOSE(ioctl)
FAR_INTERPOSE(pivot_root)
FAR_INTERPOSE(prctl)
FAR_INTERPOSE(setns)
FAR_INTERPOSE(unshare)
