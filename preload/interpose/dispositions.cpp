#include "preload/interpose/dispositions.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <array>
#include <csignal>
#include <cstring>
#include <utility>

#include "preload/attach/crash.h"
#include "preload/kernel.h"
#include "preload/loops/held_signals.h"
#include "preload/next_function.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): libc's own, which nobody interposes.
extern "C" int __sigaction(int, const struct sigaction*, struct sigaction*);

namespace far::shim::dispositions {
namespace {

using Action = struct sigaction;
using FullHandler = void (*)(int, siginfo_t*, void*);

constexpr std::array kDumpingSignals{SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                                     SIGFPE,  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS};

/// What the program set, for each signal that has a stand-in or a wrapper.
constinit std::array<Action, SIGSYS + 1> defaults{};
constinit std::array<std::atomic<FullHandler>, SIGSYS + 1> wrapped{};
/// Not a child of vfork, which shares this memory and has dispositions of its own.
constinit std::atomic<pid_t> owner = 0;
constinit std::atomic<pid_t> locked_by = 0;
constinit thread_local bool holds_lock __attribute__((tls_model("initial-exec"))) = false;
constinit void* libc_abort = nullptr;

using SetHandler = NextFunction<sighandler_t(int, sighandler_t)>;
constinit NextFunction<int(int, const Action*, Action*)> next_sigaction{"sigaction"};
constinit SetHandler next_signal{"signal"};
constinit SetHandler next_sysv_signal{"__sysv_signal"};
constinit SetHandler next_sigset{"sigset"};

/// All are looked up at the first call of any, since a later one may come from a signal handler.
void find_next_functions() {
  next_sigaction.find();
  for (SetHandler* next : {&next_signal, &next_sysv_signal, &next_sigset}) next->find();
}

/// Orders changes among threads. Another interposer may call back, and a fork may have left it
/// held.
class ActionLock {
 public:
  ActionLock() : nested_(holds_lock) {
    if (nested_) return;
    signal_mask_ = kernel::set_signal_mask(~0ULL);
    holds_lock = true;
    const pid_t self = ::getpid();
    while (locked_by.exchange(self) == self) ::sched_yield();
  }
  ActionLock(ActionLock&&) = delete;
  ~ActionLock() {
    if (nested_) return;
    const kernel::ErrnoGuard keep_errno;
    locked_by = 0;
    holds_lock = false;
    kernel::set_signal_mask(signal_mask_);
  }

 private:
  bool nested_;
  std::uint64_t signal_mask_ = 0;
};

bool is_fault(int number) {
  return number == SIGILL || number == SIGBUS || number == SIGFPE || number == SIGSEGV;
}

void restore_default(int number) {
  const Action plain{};
  __sigaction(number, &plain, nullptr);
}

bool was_raised_by_abort() {
  struct Search {
    int frames_left = 8;
    bool found = false;
  } search;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* state) {
        auto& [frames_left, found] = *static_cast<Search*>(state);
        found = _Unwind_GetRegionStart(frame) == reinterpret_cast<std::uintptr_t>(libc_abort);
        return found || --frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &search);
  return search.found;
}

/// Ends the process by the same signal, with the same details and registers, as this returns.
void stand_in(int number, siginfo_t* info, void* context) {
  const kernel::ErrnoGuard keep_errno;
  if (::getpid() == 1) {
    // Only a fault ends a namespace's first process, and that comes again by itself. abort goes on
    // to one too, but since glibc 2.41 it blocks every signal first, so this is the last chance.
    const bool ends =
        number == SIGABRT ? info == nullptr || was_raised_by_abort() : info->si_code > 0;
    if (!ends) return;
    crash::prepare_dump(number, crash::Others::go_on);
    return restore_default(number);
  }
  crash::prepare_dump(number, crash::Others::stop);
  restore_default(number);
  if (info == nullptr ||
      ::syscall(SYS_rt_tgsigqueueinfo, ::getpid(), ::gettid(), number, info) != 0) {
    ::tgkill(::getpid(), ::gettid(), number);
  }
  // No other handler may run first, and sigsuspend may have been all that let this signal in.
  const std::uint64_t all_others = ~(1ULL << static_cast<unsigned>(number - 1));
  if (context != nullptr) {
    std::memcpy(&static_cast<ucontext_t*>(context)->uc_sigmask, &all_others, sizeof all_others);
  } else {
    kernel::set_signal_mask(all_others);
  }
}

void cover(int number);

/// Around a handler after which the default comes back with no call that the shim could see.
void wrapper(int number, siginfo_t* info, void* context) {
  const FullHandler handler = wrapped[number];
  if (owner == ::getpid()) {
    const ActionLock lock;
    cover(number);
  }
  if (number != SIGABRT) return handler(number, info, context);
  handler(number, info, context);
  const kernel::ErrnoGuard keep_errno;
  // x86-64 passes the context to every handler, and the details only if they were asked for.
  if (was_raised_by_abort()) stand_in(number, nullptr, context);
}

/// Puts the stand-in or the wrapper in place, if the signal's present action calls for one.
void cover(int number) {
  const kernel::ErrnoGuard keep_errno;
  Action action{};
  if (__sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN ||
      action.sa_sigaction == stand_in || action.sa_sigaction == wrapper) {
    return;
  }
  if (action.sa_handler == SIG_DFL) {
    if (owner == 1 && !is_fault(number) && number != SIGABRT) return;
    defaults[number] = action;
    action = {};
    action.sa_sigaction = stand_in;
    action.sa_flags = SA_SIGINFO | SA_RESTART | (number == SIGSEGV ? SA_ONSTACK : 0);
    ::sigfillset(&action.sa_mask);
  } else if (number == SIGABRT || (action.sa_flags & SA_RESETHAND) != 0) {
    wrapped[number] = std::exchange(action.sa_sigaction, wrapper);
  } else {
    return;
  }
  __sigaction(number, &action, nullptr);
}

void disguise(int number, Action& action) {
  if (action.sa_sigaction == wrapper) action.sa_sigaction = wrapped[number];
  if (action.sa_sigaction == stand_in) action = defaults[number];
}

bool dumps(int number) {
  return std::ranges::find(kDumpingSignals, number) != kDumpingSignals.end();
}

/// With one thread, nothing can attach the process meanwhile.
bool is_left_alone(int number) {
  return !dumps(number) || (owner.load(std::memory_order_relaxed) == 0 && __libc_single_threaded);
}

int set_action(int number, const Action* wanted, Action* old) {
  find_next_functions();
  const auto call = next_sigaction.known();
  if (wanted != nullptr) loops::HeldSignals::note_action(number, wanted->sa_handler);
  if (is_left_alone(number)) return call(number, wanted, old);
  const ActionLock lock;
  if (call(number, wanted, old) != 0) return -1;
  if (old != nullptr) disguise(number, *old);
  if (wanted != nullptr && owner == ::getpid()) cover(number);
  return 0;
}

sighandler_t after_setting(int number, sighandler_t previous) {
  const ActionLock lock;
  Action old{};
  old.sa_handler = previous;
  disguise(number, old);
  if (owner == ::getpid()) cover(number);
  return old.sa_handler;
}

sighandler_t set_handler(const SetHandler& next, int number, sighandler_t handler) {
  find_next_functions();
  const auto call = next.known();
  loops::HeldSignals::note_action(number, handler);
  if (is_left_alone(number)) return call(number, handler);
  // sigset changes the signal mask, which the lock would undo.
  if (&next == &next_sigset) return after_setting(number, call(number, handler));
  const ActionLock lock;
  return after_setting(number, call(number, handler));
}

}  // namespace

void take_over() {
  if (libc_abort == nullptr) {
    libc_abort = ::dlsym(RTLD_NEXT, "abort");
    find_next_functions();
  }
  const ActionLock lock;
  owner = ::getpid();
  for (const int number : kDumpingSignals) cover(number);
}

}  // namespace far::shim::dispositions

using namespace far::shim::dispositions;

FAR_EXPORT int sigaction(int number, const struct sigaction* wanted,
                         struct sigaction* old) noexcept {
  return set_action(number, wanted, old);
}

FAR_EXPORT sighandler_t signal(int number, sighandler_t handler) noexcept {
  return set_handler(next_signal, number, handler);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): what signal() is in strict ISO C.
FAR_EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  return set_handler(next_sysv_signal, number, handler);
}

FAR_EXPORT sighandler_t sigset(int number, sighandler_t handler) noexcept {
  return set_handler(next_sigset, number, handler);
}

FAR_EXPORT sighandler_t bsd_signal(int, sighandler_t) noexcept __attribute__((alias("signal")));
FAR_EXPORT sighandler_t ssignal(int, sighandler_t) noexcept __attribute__((alias("signal")));
FAR_EXPORT sighandler_t sysv_signal(int, sighandler_t) noexcept
    __attribute__((alias("__sysv_signal")));
