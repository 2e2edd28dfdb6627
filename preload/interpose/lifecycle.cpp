#include "preload/interpose/lifecycle.h"

#include <dlfcn.h>
#include <link.h>
#include <pty.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>

#include "preload/attach/compiled_notes.h"
#include "preload/attach/connection.h"
#include "preload/attach/crash.h"
#include "preload/attach/own_memory.h"
#include "preload/evictor/evictor_thread.h"
#include "preload/evictor/thread_watch.h"
#include "preload/heap/arenas.h"
#include "preload/heap/next_allocator.h"
#include "preload/heap/rules.h"
#include "preload/interpose/dispositions.h"
#include "preload/interpose/growth_watch.h"
#include "preload/job_key.h"
#include "preload/kernel.h"
#include "preload/libc.h"
#include "preload/loops/payoff.h"
#include "preload/sandbox/mark.h"
#include "preload/settings.h"
#include "preload/sites/modules.h"

extern "C" {
// NOLINTBEGIN(bugprone-reserved-identifier)
pid_t __fork();
void _IO_list_lock();
void _IO_list_unlock();
void _IO_list_resetlock();
// NOLINTEND(bugprone-reserved-identifier)
}

namespace far::shim {
namespace {

using Handler = void (*)();
using RegisterHandlers = int (*)(Handler, Handler, Handler, void*);

constexpr int kFailureStatus = 125;
constexpr std::string_view kConfined = "a seccomp filter forbids calls that far needs";

constinit pid_t own_pid = 0;
constinit RegisterHandlers register_fork_handlers = nullptr;
constinit std::uint64_t signal_mask_before_fork = 0;
constinit bool parent_was_attached = false;
constinit bool under_way = false;
constinit std::atomic<bool> rules_requested = false;
constinit thread_local bool in_fork_wrapper __attribute__((tls_model("initial-exec"))) = false;

/// Everything that the shim does on a program's thread outside of a plain call.
struct OwnWorkGuard {
  kernel::ErrnoGuard keep_errno;
  NoCancellation no_cancellation;
  RoleGuard as{Role::starting};
};

/// Not in a sandbox, which may hide fard from the helpers that it is made for.
bool is_required() {
  return settings().required && sandbox::inherited_mark() == sandbox::Mark::none;
}

void give_up(std::string_view problem) {
  // A program that is under way is better off without far memory than dead.
  if (is_required() && !under_way) {
    report({problem});
    ::_exit(kFailureStatus);
  }
  if (stage.exchange(Stage::local) != Stage::local) {
    report({problem, "; ", program_invocation_short_name, " runs in local memory"});
  }
}

/// Makes one call on a connection of its own, allowing for a daemon that is just restarting.
void try_briefly(bool (Connection::*call)()) {
  const OwnWorkGuard own_work;
  if (is_confined) return give_up(kConfined);
  Connection connection;
  // A job's next command must not fail only because it starts during an upgrade.
  const bool patient = settings().required && settings().job.size > 0;
  if (!connection.persist(patient ? settings().wait_seconds : 1, Connection::Failure::interrupted,
                          [&] { return (connection.*call)(); })) {
    give_up(connection.problem());
  }
}

void start_evictor(bool is_known) {
  const OwnWorkGuard own_work;
  growth_watch::stop_timer();
  if (!is_known && !is_confined && loops::is_allowed()) compiled_notes::read();
  const evictor::Started started =
      is_confined ? evictor::Started{.problem = kConfined} : evictor::start(is_known);
  if (started.channel == nullptr) {
    if (!is_known) return give_up(started.problem);
    // fard still serves its faults, as it does for the child of a raw fork.
    stage = Stage::local;
    return report({started.problem, "; this process's pages come back, but cannot leave again"});
  }
  {
    const LayoutLock lock;
    tracker::on_attached(*started.channel, started.doorbell, started.identity);
    stage = Stage::attached;
  }
  evictor::allow_adoption();
  crash::arm(*started.channel);
  dispositions::take_over();
}

// These are registered before any other, so the first runs last and the others run first.
void before_fork() {
  // fork takes this next, and a thread that holds it may be waiting for one that is in malloc.
  _IO_list_lock();
  arenas::before_fork();
  signal_mask_before_fork = LayoutLock::acquire();
  tracker::before_fork();
  parent_was_attached = this_process().channel != nullptr;
}

void after_fork_in_parent() {
  LayoutLock::release(signal_mask_before_fork);
  arenas::after_fork_in_parent();
  _IO_list_unlock();
}

void after_fork_in_child() {
  // A child of a raw fork's child has its tables at fard, and must not attach a second time.
  const Stage inherited = stage;
  if (parent_was_attached) {
    stage = Stage::attaching;
  } else if (inherited != Stage::local) {
    stage = inherited == Stage::attached ? Stage::local : Stage::dormant;
  }
  sites::unlock_modules_in_child();
  own_pid = ::getpid();
  this_process().known = true;
  LayoutLock::restore_signals(signal_mask_before_fork);
  arenas::after_fork_in_child();
  _IO_list_resetlock();
  if (parent_was_attached && !in_fork_wrapper) start_evictor(true);
}

/// For memory that the shim has not seen, which must not be filled before it is adopted.
void attach_and_adopt() {
  const kernel::ErrnoGuard keep_errno;
  ensure_started();
  attach();
  if (stage == Stage::attached) evictor::await_adoption();
}

/// Whichever comes first does this: the constructor, or a call from an earlier one.
void prepare_for_growth() {
  if (::getpid() == ::gettid()) own_memory::note_first_thread();
  growth_watch::prepare(attach_and_adopt);
}

Bytes size_of_global_variables() {
  const std::span segments(reinterpret_cast<const ElfW(Phdr)*>(::getauxval(AT_PHDR)),
                           ::getauxval(AT_PHNUM));
  Bytes size;
  for (const auto& segment : segments) {
    if (segment.p_type == PT_LOAD) size += Bytes{segment.p_memsz - segment.p_filesz};
  }
  return size;
}

// Most programs that a script starts end within a millisecond, so this does no more than it must.
void check_at_start() {
  if (sandbox::inherited_mark() == sandbox::Mark::confined) return ensure_started();
  if (stage == Stage::unstarted) {
    prepare_for_growth();
    load_settings();
  } else if (stage != Stage::dormant) {
    return;
  }
  if (!settings().mistake.empty()) {
    ensure_started();
    return give_up(settings().mistake.view());
  }
  // far run has met fard, and a socket that is still there is waited for when it is needed.
  const bool is_known_to_listen =
      job_key::came_from_far_run() && ::access(settings().socket.letters.data(), W_OK) == 0;
  if (is_required() && !is_known_to_listen) try_briefly(&Connection::dial);
  if (is_required() && settings().config_name.size > 0) {
    ensure_started();
    load_rules();
  }
  // Its malloc would be entered by pthread_create, perhaps under its own lock, at any later time.
  if (size_of_global_variables() >= settings().min_heap || program_defines_malloc()) {
    attach_and_adopt();
  }
  growth_watch::start();
}

__attribute__((constructor)) void before_main() {
  check_at_start();
  under_way = true;
}

/// An allocator inside the executable is locked until its own fork handler has run, after the
/// shim's, so the child's evictor is started once `call` has returned.
template <typename Call>
int fork_by(Call call) {
  in_fork_wrapper = program_defines_malloc();
  const pid_t parent = in_fork_wrapper ? ::getpid() : 0;
  const int result = call();
  if (std::exchange(in_fork_wrapper, false) && ::getpid() != parent && stage == Stage::attaching) {
    start_evictor(true);
  }
  if (result == 0) growth_watch::start();
  return result;
}

__attribute__((destructor)) void after_main() {
  const kernel::ErrnoGuard keep_errno;
  Channel* channel = this_process().channel;
  if (channel != nullptr && may_call_freely()) measure_footprint(channel->footprint);
}

}  // namespace

void start_up() {
  if (role != Role::program) return;
  Stage expected = Stage::unstarted;
  if (!stage.compare_exchange_strong(expected, Stage::starting)) {
    while (stage == Stage::starting) kernel::sleep_us(50);
    return;
  }
  const OwnWorkGuard own_work;
  is_confined = sandbox::inherited_mark() == sandbox::Mark::confined;
  // Nothing tells which calls that filter allows, but those of glibc are likely to be among them.
  find_next_allocator(is_confined ? Glibc::use : Glibc::replace);
  libc::find_all();
  void* const next_in_line = ::dlsym(RTLD_NEXT, "__register_atfork");
  register_fork_handlers = reinterpret_cast<RegisterHandlers>(
      next_in_line != nullptr ? next_in_line : ::dlsym(RTLD_DEFAULT, "__register_atfork"));
  if (is_confined) return stage.store(Stage::local);
  own_pid = ::getpid();
  prepare_for_growth();
  load_settings();
  rules::start_profiling();
  sites::prepare_modules_for_fork();
  thread_count::prepare();
  const bool ready =
      map_process_page() &&
      register_fork_handlers(before_fork, after_fork_in_parent, after_fork_in_child, nullptr) == 0;
  if (!ready) return give_up("cannot map a page for the shim");
  // So it is when only a library links it. It then sees no call of malloc or mmap.
  if (next_in_line == nullptr) {
    return give_up("libfar.so is loaded after libc: use far run, or link the program with -lfar");
  }
  stage = Stage::dormant;
}

void attach() {
  // A child of vfork shares its parent's memory, and one of a raw fork has a libc in no known
  // state.
  if (role != Role::program || !this_process().known) return;
  if (!is_confined && ::getpid() != own_pid) return;
  Stage expected = Stage::dormant;
  if (stage.compare_exchange_strong(expected, Stage::attaching)) start_evictor(false);
}

void attach_now() {
  constexpr std::int64_t kTimeoutMs = 1000;
  if (stage.load(std::memory_order_acquire) >= Stage::attached || role != Role::program) return;
  const kernel::ErrnoGuard keep_errno;
  ensure_started();
  attach();
  const std::int64_t deadline = kernel::now_ms() + kTimeoutMs;
  while (stage == Stage::attaching && kernel::now_ms() < deadline) kernel::sleep_us(100);
}

void attach_for_heap() {
  // Another thread may be in dlopen, with a lock that pthread_create needs, and wait for the
  // caller's.
  if (next_allocator.malloc == nullptr || !growth_watch::leave_attaching_to_watcher()) attach();
}

bool shares_memory_with_parent() { return this_process().known && ::getpid() != own_pid; }

EvictorPause::EvictorPause() {
  const OwnWorkGuard own_work;
  Stage expected = Stage::attached;
  had_one_ = this_process().channel != nullptr && !shares_memory_with_parent() &&
             stage.compare_exchange_strong(expected, Stage::attaching);
  if (had_one_) evictor::dismiss();
}

EvictorPause::~EvictorPause() {
  if (had_one_) start_evictor(true);
}

void load_rules() {
  if (settings().config_name.size == 0 || stage != Stage::dormant || role != Role::program ||
      rules_requested.exchange(true)) {
    return;
  }
  try_briefly(&Connection::greet);
}

}  // namespace far::shim

// NOLINTNEXTLINE(bugprone-reserved-identifier): what pthread_atfork calls.
FAR_EXPORT int __register_atfork(void (*before)(), void (*in_parent)(), void (*in_child)(),
                                 void* library) {
  far::shim::ensure_started();
  return far::shim::register_fork_handlers(before, in_parent, in_child, library);
}

FAR_EXPORT pid_t fork() noexcept { return far::shim::fork_by(__fork); }

FAR_EXPORT int daemon(int keep_directory, int keep_streams) noexcept {
  using namespace far::shim;
  return fork_by([&] {
    return NextFunction<decltype(daemon)>("daemon").find()(keep_directory, keep_streams);
  });
}

FAR_EXPORT int forkpty(int* master, char* name, const termios* mode, const winsize* size) noexcept {
  using namespace far::shim;
  return fork_by(
      [&] { return NextFunction<decltype(forkpty)>("forkpty").find()(master, name, mode, size); });
}
