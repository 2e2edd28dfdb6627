// The functions of libc that would otherwise reach the kernel unseen: syscall, _Fork and clone.

#include <linux/sched.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <cstdarg>

#include "preload/heap/exit_words.h"
#include "preload/interpose/lifecycle.h"
#include "preload/interpose/mappings.h"
#include "preload/interpose/system_call.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/libc.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __clone(int (*body)(void*), void* stack, int flags, void* argument, ...);

namespace far::shim {
namespace {

/// With CLONE_VFORK the lock would be held for as long as the child likes.
bool is_plain_fork(std::uint64_t flags) { return (flags & (CLONE_VM | CLONE_VFORK)) == 0; }

/// Runs `call(signal_mask)` in its place among the other changes of the address space. A child that
/// does not return from it must restore that mask itself.
template <typename Call>
long fork_in_order(Call call) {
  const std::uint64_t signal_mask = LayoutLock::acquire();
  tracker::before_fork();
  const long child = call(signal_mask);
  LayoutLock::release(signal_mask);
  return child;
}

void keep_thread_id(std::uint64_t flags, const void* word) {
  if ((flags & CLONE_VM) != 0 && (flags & CLONE_CHILD_CLEARTID) != 0) {
    exit_words::keep(word, sizeof(pid_t));
  }
}

/// A child on a new stack could not come back through the shim.
long clone_by(const SystemCall& call, std::uint64_t flags, bool has_stack) {
  if (!is_plain_fork(flags) || has_stack) return call.pass_on();
  return fork_in_order([&](std::uint64_t) { return call.pass_on(); });
}

/// Only a process's own memory takes a guard, which must go the way of madvise.
long advise_process(const SystemCall& call) {
  const auto& [process, first, count, advice, flags, unused] = call.words;
  const auto* ranges = static_cast<const iovec*>(pointer(first));
  if (integer(advice) != mappings::kInstallGuard || size(count) > UIO_MAXIOV ||
      kernel::call(call.number, process, first, 0, advice, flags) != 0 ||
      !kernel::is_readable(ranges, size(count) * sizeof(iovec))) {
    return call.pass_on();
  }
  long done = 0;
  for (const iovec& range : std::span(ranges, size(count))) {
    if (mappings::advise(range.iov_base, range.iov_len, integer(advice)) != 0) {
      return done > 0 ? done : -1;
    }
    done += static_cast<long>(range.iov_len);
  }
  return done;
}

__attribute__((noinline)) long take_over(SystemCall call) {
  const auto& [a, b, c, d, e, f] = call.words;
  switch (call.number) {
    case SYS_mmap:
      // A patched libc maps its threads' stacks this way, and those must stay local.
      if ((d & MAP_STACK) != 0 && (d & MAP_FIXED) == 0) return call.pass_on();
      return reinterpret_cast<long>(
          mappings::map(pointer(a), size(b), integer(c), integer(d), integer(e), f));
    case SYS_munmap:
      return mappings::unmap(pointer(a), size(b));
    case SYS_mremap:
      return reinterpret_cast<long>(
          mappings::resize(pointer(a), size(b), size(c), integer(d), pointer(e)));
    case SYS_madvise:
      return mappings::advise(pointer(a), size(b), integer(c));
    case SYS_mprotect:
      return mappings::protect(pointer(a), size(b), integer(c));
    case SYS_pkey_mprotect:
      return mappings::protect(pointer(a), size(b), integer(c), integer(d));
    case SYS_process_madvise:
      return advise_process(call);
    case SYS_brk:
      return mappings::move_break([](long end) { return kernel::call(SYS_brk, end); }, a);
    case SYS_set_tid_address:
      exit_words::keep(pointer(a), sizeof(pid_t));
      return call.pass_on();
    case SYS_set_robust_list:
      if (a != 0) exit_words::keep_robust_list(pointer(a));
      return call.pass_on();
    case SYS_clone:
      keep_thread_id(size(a), pointer(d));
      return clone_by(call, size(a), b != 0);
    case SYS_clone3: {
      const auto* wish = static_cast<const clone_args*>(pointer(a));
      if (!kernel::is_readable(wish, CLONE_ARGS_SIZE_VER0)) return call.pass_on();
      keep_thread_id(wish->flags, reinterpret_cast<void*>(wish->child_tid));
      return clone_by(call, wish->flags, wish->stack != 0);
    }
    default:
      return clone_by(call, 0, false);
  }
}

bool concerns_memory(long number) {
  switch (number) {
    case SYS_mmap:
    case SYS_munmap:
    case SYS_mremap:
    case SYS_madvise:
    case SYS_mprotect:
    case SYS_pkey_mprotect:
    case SYS_process_madvise:
    case SYS_brk:
    case SYS_set_tid_address:
    case SYS_set_robust_list:
    case SYS_clone:
    case SYS_clone3:
    case SYS_fork:
      return true;
    default:
      return false;
  }
}

struct ClonedChild {
  int (*body)(void*);
  void* argument;
  std::uint64_t signal_mask;

  /// It may have other thread-local storage than its parent, so this touches none.
  static int run(void* self) {
    const ClonedChild child = *static_cast<ClonedChild*>(self);
    kernel::set_signal_mask(child.signal_mask);
    return child.body(child.argument);
  }
};

}  // namespace
}  // namespace far::shim

using namespace far::shim;

// Under another name, since libc declares it variadic.
FAR_EXPORT long far_syscall(long number, long a, long b, long c, long d, long e, long f) noexcept
    __asm__("syscall");

long far_syscall(long number, long a, long b, long c, long d, long e, long f) noexcept {
  if (concerns_memory(number) && is_involved()) return take_over({number, {a, b, c, d, e, f}});
  const SystemCall call{number, {a, b, c, d, e, f}};
  return is_about_sandbox(call) ? enter_sandbox(call) : call.pass_on();
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
FAR_EXPORT pid_t _Fork() noexcept {
  auto* next = libc::fork_without_handlers.find();
  if (!is_involved()) return next();
  return static_cast<pid_t>(fork_in_order([&](std::uint64_t) { return next(); }));
}

FAR_EXPORT int clone(int (*body)(void*), void* stack, int flags, void* argument, ...) noexcept {
  std::va_list rest;
  va_start(rest, argument);
  auto* parents_word = va_arg(rest, pid_t*);
  void* storage = va_arg(rest, void*);
  auto* childs_word = va_arg(rest, pid_t*);
  va_end(rest);
  const auto call = [&](int (*first)(void*), void* its_argument) {
    return __clone(first, stack, flags, its_argument, parents_word, storage, childs_word);
  };
  if (body == nullptr || !is_involved()) return call(body, argument);
  keep_thread_id(static_cast<unsigned>(flags), childs_word);
  if (!is_plain_fork(static_cast<unsigned>(flags))) return call(body, argument);
  return static_cast<int>(fork_in_order([&](std::uint64_t signal_mask) {
    ClonedChild child{body, argument, signal_mask};
    return call(ClonedChild::run, &child);
  }));
}
