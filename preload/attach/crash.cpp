#include "preload/attach/crash.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>

#include "preload/attach/spare_stack.h"
#include "preload/hints.h"
#include "preload/kernel.h"
#include "preload/layout_lock.h"
#include "preload/settings.h"
#include "preload/thread_role.h"

namespace far::shim::crash {
namespace {

using State = CrashNote::State;

/// glibc's signal for setuid, which it lets no thread block.
constexpr int kStopSignal = 33;
constexpr std::int64_t kLongestStandstillMs = 10'000;
constexpr std::int64_t kRoomTimeoutMs = 2000;
constexpr std::int64_t kFirstTendingMs = 25;
constexpr std::int64_t kTendingMs = 500;
constexpr long kPollUs = 2000;

constinit std::byte* mark_pages = nullptr;
constinit std::atomic<pid_t> armed_pid = 0;
constinit std::atomic<pid_t> dying_thread = 0;
constinit std::atomic<std::int64_t> next_tending_ms = 0;

void set_mark(CrashNote& note) {
  constexpr std::size_t kSize = 3 * kPageSize;
  if (mark_pages == nullptr) {
    mark_pages = kernel::map_local(kSize);
    if (mark_pages == nullptr) return;
    // A raw fork's child must not pass for its parent.
    kernel::madvise(mark_pages, kSize, MADV_WIPEONFORK);
  }
  auto* mark = reinterpret_cast<CoreMark*>(mark_pages);
  if (::getrandom(mark, sizeof *mark, GRND_INSECURE) != sizeof *mark) return;
  mark->id &= UINT32_MAX;
  *static_cast<volatile std::byte*>(mark_pages + kPageSize) = {};
  note.mark = *mark;
  note.mark_page = kernel::page_of(mark_pages);
}

void note_directory(CrashNote& note) {
  auto& letters = note.directory.letters;
  const long size = ::syscall(SYS_getcwd, letters.data(), letters.size());
  note.directory.size = size > 0 ? static_cast<std::uint32_t>(size - 1) : 0;
}

/// The kernel applies the limit on a core's size only to a file.
bool goes_to_a_program() {
  // libc's calls are cancellation points.
  const long pattern =
      ::syscall(SYS_openat, AT_FDCWD, "/proc/sys/kernel/core_pattern", O_RDONLY | O_CLOEXEC);
  char first = 0;
  ::syscall(SYS_read, pattern, &first, 1);
  ::syscall(SYS_close, pattern);
  return first == '|' || first == '@';
}

bool will_dump() {
  rlimit limit{};
  if (::prctl(PR_GET_DUMPABLE) == 0 || ::getrlimit(RLIMIT_CORE, &limit) != 0) return false;
  // A limit of one byte is the kernel's way to turn off a pipe.
  return limit.rlim_cur >= kPageSize || (limit.rlim_cur != 1 && goes_to_a_program());
}

[[noreturn]] void wait_for_the_end() {
  kernel::set_signal_mask(~0ULL);
  for (;;) ::syscall(SYS_ppoll, nullptr, 0, nullptr, nullptr, 0);
}

/// The kernel gives each signal to a thread that does not block it, so this reaches them all.
void stop_two_more() {
  ::kill(::getpid(), kStopSignal);
  ::kill(::getpid(), kStopSignal);
}

/// The evictor goes on, and takes no more. So some stay pending for a thread that blocks them now.
void on_stop_signal(int) {
  if (dying_thread == ::gettid()) return;
  stop_two_more();
  if (role != Role::evictor) wait_for_the_end();
}

/// They would otherwise change the heap, or end the process in another way.
void stop_other_threads(int fatal_signal) {
  // As the kernel has it. libc refuses this signal, so the way back from a handler is borrowed.
  struct {
    void (*handler)(int);
    unsigned long flags;
    void (*restorer)();
    std::uint64_t mask;
  } action{};
  ::syscall(SYS_rt_sigaction, fatal_signal, nullptr, &action, sizeof action.mask);
  constexpr unsigned long kHasRestorer = 0x04000000;
  action = {on_stop_signal, (action.flags & kHasRestorer) | SA_RESTART | SA_ONSTACK,
            action.restorer, ~0ULL};
  if (::syscall(SYS_rt_sigaction, kStopSignal, &action, nullptr, sizeof action.mask) == 0) {
    stop_two_more();
  }
}

void await_pages(Channel& channel) {
  channel.room.asked = 1;
  hints::wake_evictor(channel);
  for (const std::int64_t end = kernel::now_ms() + kRoomTimeoutMs;
       channel.room.asked != 0 && kernel::now_ms() < end;) {
    kernel::sleep_us(kPollUs);
  }
  CrashNote& note = channel.crash;
  note.state = State::fetch;
  hints::wake_evictor(channel);
  std::uint64_t left = 0;
  for (std::int64_t moved_ms = kernel::now_ms(); note.state == State::fetch;
       kernel::sleep_us(kPollUs)) {
    if (std::exchange(left, note.remote_pages.load()) != left) moved_ms = kernel::now_ms();
    if (kernel::now_ms() - moved_ms < kLongestStandstillMs) continue;
    State expected = State::fetch;
    note.state.compare_exchange_strong(expected, State::partial);
  }
}

/// Not by report(), which needs more stack than a handler may have.
void tell_of_lack(const CrashNote& note) {
  std::array<char, 8> id{};
  for (std::size_t place = 0; place < id.size(); ++place) {
    id[place] = "0123456789abcdef"[note.mark.id >> (28 - 4 * place) & 15U];
  }
  std::string_view socket = settings().socket.view();
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-";
  if (socket.find_first_not_of(kPlain) != std::string_view::npos) socket = "\"$FAR_SOCKET\"";

  std::array<iovec, 7> parts{};
  int count = 0;
  const auto add = [&](std::string_view text) {
    parts[count++] = {const_cast<char*>(text.data()), text.size()};
  };
  add("far: the core file will lack far pages: ");
  add(note.refusal.size > 0 ? note.refusal.view() : "none has come for 10 s");
  if (note.keeps_pages != 0) {
    add(". They are kept for a while, and this completes the file: far core ");
    add({id.data(), id.size()});
    add(" --socket ");
    add(socket);
  }
  add("\n");
  pollfd errors{.fd = STDERR_FILENO, .events = POLLOUT};
  timespec timeout{.tv_sec = 1};
  if (::syscall(SYS_ppoll, &errors, 1, &timeout, nullptr, 0) > 0) {
    ::syscall(SYS_writev, STDERR_FILENO, parts.data(), count);
  }
}

/// A thread that was about to exit must not turn the crash into a success.
__attribute__((destructor)) void yield_to_crash() {
  const pid_t dying = dying_thread;
  if (dying != 0 && armed_pid == ::getpid() && armed_pid != 1 && dying != ::gettid()) {
    wait_for_the_end();
  }
}

}  // namespace

void arm(Channel& channel) {
  // No access of the program's, and not its mlockall, can then reach it.
  kernel::mprotect(channel.dump_tripwire.data(), kPageSize, PROT_NONE);
  set_mark(channel.crash);
  channel.crash.pid = static_cast<std::uint32_t>(::getpid());
  note_directory(channel.crash);
  dying_thread = 0;
  armed_pid = ::getpid();
  next_tending_ms = kernel::now_ms() + kFirstTendingMs;
  spare_stack::lend_to_this_thread();
}

void tend(Channel& channel, CgroupWatch& cgroup) {
  RoomReport& report = channel.room;
  if (report.asked == 0 && kernel::now_ms() < next_tending_ms) return;
  next_tending_ms = kernel::now_ms() + kTendingMs;
  cgroup.publish(report);
  note_directory(channel.crash);
  // A debugger may have read it, or it came with a huge page.
  if (kernel::is_resident(kernel::page_of(channel.dump_tripwire.data()))) {
    kernel::madvise(channel.dump_tripwire.data(), kPageSize, MADV_REMOVE);
  }
}

bool is_under_way() { return dying_thread != 0; }

void prepare_dump(int fatal_signal, Others others) {
  Channel* channel = this_process().channel;
  kernel::set_signal_mask(~0ULL);
  if (channel == nullptr || !may_call_freely() || armed_pid != ::getpid() || !will_dump()) return;
  pid_t first = 0;
  if (dying_thread.compare_exchange_strong(first, ::gettid())) {
    if (others == Others::stop) stop_other_threads(fatal_signal);
    await_pages(*channel);
    if (channel->crash.state != State::whole) tell_of_lack(channel->crash);
  } else if (first != ::gettid() && others == Others::stop) {
    wait_for_the_end();
  }
}

}  // namespace far::shim::crash
