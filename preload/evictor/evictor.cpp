#include "preload/evictor/evictor.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "preload/attach/cgroup.h"
#include "preload/attach/connection.h"
#include "preload/attach/crash.h"
#include "preload/evictor/staging.h"
#include "preload/evictor/stuck_remap.h"
#include "preload/evictor/thread_watch.h"
#include "preload/heap/bootstrap.h"
#include "preload/heap/tracker.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/settings.h"
#include "preload/thread_role.h"

namespace far::shim::evictor {
namespace {

/// glibc has every thread take part in setuid and its kin by this signal. It is the only one let
/// in, and only between tasks, since its handler reads the caller's stack, which may be far.
constexpr unsigned kSetIdSignal = 33;
constexpr std::uint64_t kAllButSetId = ~(1ULL << (kSetIdSignal - 1));
constexpr long kUpkeepMs = 200;
constexpr long kSettlingMs = 5;
/// While tasks keep coming the heap is changing, and so may the rest be.
constexpr long kBusyCgroupMs = 25;

// These outlive a fork, and serve the child's evictor too.
constinit std::span<std::byte> stack;
constinit PageNumber identity_page;
constinit unsigned* libc_thread_count = nullptr;

struct Launch {
  std::optional<Token> token;
  PageNumber staging_area;
  std::atomic<std::uint32_t> finished;
  Started result;
};
constinit Launch launch{};

/// With no signal that could be caught: a handler would only hang on its first far page.
[[noreturn]] void stop_process() {
  ::kill(::getpid(), SIGKILL);
  ::_exit(128 + SIGKILL);
}

[[noreturn]] void stop_out_of_reach(const Connection& connection) {
  const bool refused = connection.failure() == Connection::Failure::final;
  report({"stopping ", program_invocation_short_name, ", whose far memory is out of reach",
          refused ? ": " : " for longer than FAR_WAIT: ", connection.problem()});
  stop_process();
}

class Evictor {
 public:
  bool attach();
  [[noreturn]] void serve();

 private:
  void run_task();
  void follow_settling();
  void upkeep();
  void report_cgroup();
  bool resume();
  void reconnect();

  Connection connection_;
  Staging staging_;
  ThreadWatch threads_;
  CgroupWatch cgroup_;
  std::optional<std::uint32_t> settling_round_;
  std::int64_t next_upkeep_ms_ = 0;
  std::int64_t next_cgroup_ms_ = kernel::now_ms() + kBusyCgroupMs;
  bool worked_since_upkeep_ = false;
};

bool Evictor::attach() {
  const auto fail = [](std::string_view action, int code) {
    launch.result.problem.add({"cannot ", action, ": ", describe_errno(code)});
    return false;
  };
  // The program can then close what it likes, and its pipes are not held open.
  if (::close_range(0, ~0U, CLOSE_RANGE_UNSHARE) != 0) return fail("unshare descriptors", errno);
  // A program that can do without far memory does not wait long for a daemon that is down.
  const std::int64_t timeout = launch.token || settings().required ? settings().wait_seconds : 1;
  const bool attached = connection_.persist(timeout, Connection::Failure::interrupted, [&] {
    return launch.token ? connection_.resume(*launch.token)
                        : connection_.greet() && connection_.attach(identity_page);
  });
  if (!attached) {
    if (launch.token && connection_.failure() == Connection::Failure::interrupted) {
      stop_out_of_reach(connection_);
    }
    launch.result.problem.add({connection_.problem()});
    return false;
  }
  const Status opened = staging_.open(launch.staging_area, connection_);
  if (!opened.ok()) return fail("register the staging area", opened.code);

  Channel& channel = connection_.channel();
  channel.declines_runahead = settings().declines_runahead ? 1 : 0;
  channel.evictor_thread = static_cast<std::uint32_t>(::gettid());
  channel.has_huge_pages = has_huge_pages() && ::prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 0;
  if (!connection_.open_gate(identity_page)) {
    launch.result.problem.add({connection_.problem()});
    return false;
  }
  if (!connection_.guard_forks() &&
      (connection_.failure() == Connection::Failure::final || !resume())) {
    // Its parent's gate is gone, so a child cannot go on without an evictor now.
    if (launch.token) stop_out_of_reach(connection_);
    launch.result.problem.add({connection_.problem()});
    return false;
  }
  launch.result.channel = &channel;
  launch.result.doorbell = staging_.doorbell();
  launch.result.identity = identity_page;
  return true;
}

void Evictor::serve() {
  if (connection_.channel().task.state == Task::State::posted) run_task();
  for (;;) {
    const Status woken = connection_.wait(settling_round_ ? kSettlingMs : kUpkeepMs,
                                          crash::is_under_way() ? ~0ULL : kAllButSetId);
    if (woken.ok()) {
      run_task();
    } else if (woken.code != EAGAIN) {
      reconnect();
    }
    follow_settling();
    crash::tend(connection_.channel(), cgroup_);
    if (kernel::now_ms() >= next_upkeep_ms_) upkeep();
    if (kernel::now_ms() >= next_cgroup_ms_) report_cgroup();
  }
}

void Evictor::run_task() {
  Channel& channel = connection_.channel();
  Task::State expected = Task::State::posted;
  if (channel.task.state.compare_exchange_strong(expected, Task::State::running)) {
    staging_.run(channel);
    channel.task.state = Task::State::done;
    worked_since_upkeep_ = true;
  }
  // Even with nothing done, fard learns that this thread is alive.
  connection_.nudge();
  staging_.tidy_up();
}

void Evictor::follow_settling() {
  Channel& channel = connection_.channel();
  const std::uint32_t asked = channel.settle_asked;
  if (asked == channel.settled) return;
  if (settling_round_ != asked) threads_.start();
  settling_round_ = asked;
  if (!threads_.all_moved_on()) return;
  settling_round_.reset();
  channel.settled = asked;
  connection_.nudge();
}

void Evictor::upkeep() {
  if (!std::exchange(worked_since_upkeep_, false)) staging_.drop_spares();
  // A short-lived child should not pay for this.
  if (std::exchange(next_upkeep_ms_, kernel::now_ms() + kUpkeepMs) == 0) return;
  Footprint& footprint = connection_.channel().footprint;
  measure_footprint(footprint);
  if (footprint.locked_bytes > 0) free_stuck_remap(connection_.heap());
  if (is_last_thread()) ::syscall(SYS_exit, 0);
}

void Evictor::report_cgroup() {
  next_cgroup_ms_ = kernel::now_ms() + kBusyCgroupMs;
  CgroupReport& report = connection_.channel().cgroup;
  if (report.unwanted == 0) cgroup_.publish(report);
}

bool Evictor::resume() {
  return connection_.persist(settings().wait_seconds, Connection::Failure::unreachable, [&] {
    return connection_.resume() && connection_.open_gate(identity_page) &&
           connection_.guard_forks();
  });
}

void Evictor::reconnect() {
  if (!resume()) stop_out_of_reach(connection_);
  // The last daemon may have died between posting a task and saying so.
  run_task();
}

void* thread_main(void*) {
  role = Role::evictor;
  kernel::set_signal_mask(~0ULL);
  ::prctl(PR_SET_NAME, "far-evictor");
  Evictor evictor;
  const bool attached = evictor.attach();
  // The process must end, and flush its streams, with the last of the program's own threads.
  if (attached && libc_thread_count != nullptr) {
    __atomic_fetch_sub(libc_thread_count, 1, __ATOMIC_SEQ_CST);
  }
  launch.finished = 1;
  kernel::wake(launch.finished);
  if (attached) evictor.serve();
  kernel::set_signal_mask(kAllButSetId);
  return nullptr;
}

/// The shim's memory may land where a mapping was that a raw call removed.
std::byte* map_untracked(std::size_t length, std::size_t alignment) {
  const LayoutLock lock;
  std::byte* memory = kernel::map_local(length, alignment);
  if (memory != nullptr) tracker::on_unmapped(kernel::pages_of(memory, length));
  return memory;
}

int create_thread(pthread_t& thread) {
  // The program's thread-local storage comes out of this stack, and can be of any size.
  constexpr std::size_t kFirstSize = mib(4).count;
  constexpr std::size_t kLargestSize = gib(1).count;
  int error = EINVAL;
  for (std::size_t size = std::max(kFirstSize, stack.size());
       error == EINVAL && size <= kLargestSize; size *= 4) {
    if (stack.size() != size) {
      std::byte* memory = map_untracked(size, kPageSize);
      if (memory == nullptr) return ENOMEM;
      kernel::madvise(memory, size, MADV_NOHUGEPAGE);
      stack = {memory, size};
    }
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstack(&attributes, stack.data(), stack.size());
    bootstrap::reuse_reserve();
    // The new thread inherits this, so that no signal can reach it.
    const std::uint64_t signal_mask = kernel::set_signal_mask(kAllButSetId);
    error = ::pthread_create(&thread, &attributes, thread_main, nullptr);
    kernel::set_signal_mask(signal_mask);
  }
  return error;
}

bool find_identity(bool as_forked_child) {
  if (!as_forked_child) {
    std::byte* page = map_untracked(to_bytes(Pages{1} + GatePages::kSize).count, kPageSize);
    identity_page = kernel::page_of(page);
    return page != nullptr && kernel::madvise(page, kPageSize, MADV_WIPEONFORK) == 0;
  }
  std::memcpy(launch.token.emplace().data(), kernel::pointer_to(identity_page), sizeof(Token));
  if (*launch.token != Token{}) return true;
  // Zeros mean that this child's userfaultfd has closed, and that its whole heap reads as zeros.
  report(
      {"stopping a child of ", program_invocation_short_name, ": fard has let go of its memory"});
  stop_process();
}

}  // namespace

void prepare() {
  libc_thread_count = static_cast<unsigned*>(::dlsym(RTLD_DEFAULT, "__nptl_nthreads"));
}

const Started& start(bool as_forked_child) {
  launch.token.reset();
  launch.finished = 0;
  launch.result = {};
  std::byte* area = map_untracked(to_bytes(Staging::kSize).count, kChunkSize);
  launch.staging_area = kernel::page_of(area);
  pthread_t thread{};
  const int error =
      area == nullptr || !find_identity(as_forked_child) ? ENOMEM : create_thread(thread);
  if (error != 0) {
    launch.result.problem.add({"cannot start the evictor thread: ", describe_errno(error)});
    return launch.result;
  }
  while (launch.finished == 0) kernel::wait_while(launch.finished, 0);
  if (launch.result.channel != nullptr) return launch.result;
  ::pthread_join(thread, nullptr);
  if (as_forked_child) {
    // It may go on without an evictor only if its faults are still answered.
    kernel::madvise(PageRange::of(identity_page, Pages{1}), MADV_DONTNEED_LOCKED);
    find_identity(true);
  }
  return launch.result;
}

}  // namespace far::shim::evictor
