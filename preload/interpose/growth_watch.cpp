#include "preload/interpose/growth_watch.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include <csignal>

#include "preload/attach/spare_stack.h"
#include "preload/evictor/evictor.h"
#include "preload/interpose/stage.h"
#include "preload/libc.h"
#include "preload/own_image.h"
#include "preload/settings.h"
#include "preload/thread_role.h"

// Debuggers and unwinders know a signal's frame by these very instructions.
extern "C" void far_return_from_signal();
asm(R"(.pushsection .text
  nop
  .hidden far_return_from_signal
far_return_from_signal:
  movq $15, %rax
  syscall
  .popsection)");

namespace far::shim::growth_watch {
namespace {

constexpr long kTickMs = 4;
constexpr long kLongestSleepMs = 64;
/// For what is not heap, such as stacks.
constexpr Bytes kAllowance = mib(8);

constinit Action attach = nullptr;
// A fork's child has neither, so each comes with the id of its process.
constinit std::atomic<pid_t> timer_owner = 0;
constinit int timer = 0;
constinit const void* timed_thread = nullptr;
constinit std::atomic<pid_t> watcher_owner = 0;
constinit std::atomic<std::uint32_t> watcher_thread = 0;
constinit std::atomic<std::uint32_t> watcher_has_ended = 0;

/// The thread that has a Pause, since two at once would each wait for the other's watcher.
constinit std::atomic<pid_t> pausing_thread = 0;
/// A tick would land there, and that stack may be small, or in use for something else by then.
constinit bool has_own_signal_stack = false;

enum Order : std::uint32_t { kWatch, kAttach, kEnd };
constinit std::atomic<std::uint32_t> order = kWatch;

long word(const void* pointer) { return reinterpret_cast<long>(pointer); }
bool is_due(Pages anonymous) { return to_bytes(anonymous) >= settings().min_heap + kAllowance; }

/// pthread_create must not meet the loader or the shim half-way through a change.
bool may_attach_at(const ucontext_t& interrupted) {
  const auto place = static_cast<std::uintptr_t>(interrupted.uc_mcontext.gregs[REG_RIP]);
  const bool is_in_loader = place - _r_debug.r_ldbase < kib(256).count;
  return role == Role::program && !is_in_loader && _r_debug.r_state == r_debug::RT_CONSISTENT &&
         !own_image().contains(PageNumber::containing(place));
}

/// A raw call may have given the thread a small signal stack.
void attach_on_own_stack() {
  static constinit std::array<std::byte, kib(256).count> stack{};
  static constinit ucontext_t there{};
  static constinit ucontext_t back{};
  // A tick that is still queued would be put on the signal stack, on top of this one.
  stop_timer();
  const std::uint64_t ticks = ~kAllButSetId;
  const timespec at_once{};
  kernel::call(SYS_rt_sigtimedwait, word(&ticks), 0, word(&at_once), sizeof ticks);
  ::getcontext(&there);
  there.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
  there.uc_link = &back;
  ::makecontext(&there, attach, 0);
  ::swapcontext(&back, &there);
}

void on_tick(int, siginfo_t* cause, void* context) {
  // Go can take the thread's storage for its own.
  if (cause->si_code != SI_TIMER || __builtin_thread_pointer() != timed_thread) return;
  if (timer_owner == 0) return;
  const kernel::ErrnoGuard keep_errno;
  const NoCancellation no_cancellation;
  const std::optional<Pages> anonymous = read_anonymous(open_statm());
  if (stage > Stage::dormant || (!anonymous && errno != EMFILE && errno != EBADF))
    return stop_timer();
  if (anonymous && is_due(*anonymous) && may_attach_at(*static_cast<ucontext_t*>(context)))
    attach_on_own_stack();
}

/// glibc keeps this signal from programs. It gives it a handler of its own with the second thread,
/// and that one ignores timers.
void start_timer() {
  if (__libc_single_threaded == 0 || has_own_signal_stack) return;
  spare_stack::lend_to_this_thread();
  constexpr unsigned long kHasRestorer = 0x04000000;
  const struct {
    void (*handler)(int, siginfo_t*, void*) = on_tick;
    unsigned long flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK | kHasRestorer;
    void (*restorer)() = far_return_from_signal;
    std::uint64_t mask = ~0ULL;
  } action;
  sigevent event{.sigev_signo = kSetIdSignal, .sigev_notify = SIGEV_SIGNAL};
  if (kernel::call(SYS_rt_sigaction, kSetIdSignal, word(&action), 0, sizeof action.mask) != 0 ||
      kernel::call(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, word(&event), word(&timer)) != 0) {
    return;
  }
  timed_thread = __builtin_thread_pointer();
  timer_owner = ::getpid();
  constexpr timespec kTick{0, kTickMs * 1'000'000};
  const itimerspec setting{kTick, kTick};
  kernel::call(SYS_timer_settime, timer, 0, word(&setting));
}

void watch() {
  // Its files must not take numbers that the program counts on.
  if (::close_range(0, ~0U, CLOSE_RANGE_UNSHARE) != 0) return;
  has_own_descriptors = true;
  const Fd statm = open_statm();
  Pages before;
  for (long sleep_ms = kTickMs; stage == Stage::dormant && order != kEnd;) {
    const Pages anonymous = read_anonymous(statm).value_or(Pages{});
    if (order == kAttach || is_due(anonymous)) return attach();
    const bool grows = anonymous > std::exchange(before, anonymous);
    sleep_ms = grows ? kTickMs : std::min(sleep_ms + 1, kLongestSleepMs);
    if (sleep_ms == kLongestSleepMs) end_if_last_thread();
    kernel::wait_while(order, kWatch, sleep_ms);
  }
}

void* watcher_main(void*) {
  ::prctl(PR_SET_NAME, "far-watcher");
  watcher_thread = static_cast<std::uint32_t>(::gettid());
  watch();
  thread_count::add(1);
  watcher_has_ended = 1;
  kernel::wake(watcher_has_ended);
  return nullptr;
}

void start_watcher() {
  if (stage != Stage::dormant || is_confined) return;
  order = kWatch;
  watcher_has_ended = 0;
  const std::uint64_t signal_mask = kernel::set_signal_mask(kAllButSetId);
  pthread_t thread{};
  if (libc::create_thread.find()(&thread, nullptr, watcher_main, nullptr) == 0) {
    thread_count::add(-1);
    ::pthread_detach(thread);
  } else {
    watcher_has_ended = 1;
  }
  kernel::set_signal_mask(signal_mask);
}

bool has_watcher() {
  return watcher_owner != 0 && watcher_has_ended == 0 && watcher_owner == ::getpid();
}

}  // namespace

void prepare(Action its_attach) { attach = its_attach; }

void start() {
  const kernel::ErrnoGuard keep_errno;
  timer_owner = 0;
  if (stage <= Stage::dormant && !is_confined) start_timer();
}

void stop_timer() {
  const kernel::ErrnoGuard keep_errno;
  if (timer_owner != 0 && timer_owner == ::getpid() && timer_owner.exchange(0) != 0)
    kernel::call(SYS_timer_delete, timer);
}

void before_first_thread() {
  if (stage != Stage::dormant) return;
  const kernel::ErrnoGuard keep_errno;
  if (is_confined || watcher_owner.exchange(::getpid()) == ::getpid()) return;
  stop_timer();
  pausing_thread = ::gettid();
  start_watcher();
  pausing_thread = 0;
}

bool leave_attaching_to_watcher() {
  constexpr long kPatienceMs = 50;
  const kernel::ErrnoGuard keep_errno;
  if (!has_watcher()) return false;
  if (std::uint32_t expected = kWatch; order.compare_exchange_strong(expected, kAttach)) {
    kernel::wake(order);
    kernel::wait_while(watcher_has_ended, 0, kPatienceMs);
  }
  return true;
}

Pause::Pause() {
  if (is_confined) return;
  const kernel::ErrnoGuard keep_errno;
  had_timer_ = timer_owner != 0 && timer_owner == ::getpid();
  stop_timer();
  if (watcher_owner == 0 || watcher_owner != ::getpid() || pausing_thread == ::gettid()) return;
  for (pid_t none = 0; !pausing_thread.compare_exchange_strong(none, ::gettid()); none = 0) {
    kernel::sleep_us(50);
  }
  is_pausing_ = true;
  if (watcher_has_ended != 0) return;
  order = kEnd;
  kernel::wake(order);
  while (watcher_has_ended == 0) kernel::wait_while(watcher_has_ended, 0);
  kernel::await_end_of(static_cast<pid_t>(watcher_thread.load()));
}

Pause::~Pause() {
  const kernel::ErrnoGuard keep_errno;
  if (had_timer_) start();
  if (!is_pausing_) return;
  start_watcher();
  pausing_thread = 0;
}

}  // namespace far::shim::growth_watch

FAR_EXPORT int sigaltstack(const stack_t* wanted, stack_t* old) noexcept {
  using namespace far::shim;
  const int result = spare_stack::change(wanted, old);
  if (result == 0 && wanted != nullptr && (wanted->ss_flags & SS_DISABLE) == 0) {
    growth_watch::has_own_signal_stack = true;
    growth_watch::stop_timer();
  }
  return result;
}
