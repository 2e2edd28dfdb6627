// Does what a sandbox, or a program that manages its own memory, does. Each argument is a step.

#include <dlfcn.h>
#include <linux/capability.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <source_location>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t kSize = 48UL << 20U;
constexpr std::size_t kPage = 4096;
constexpr uid_t kNobody = 65534;

std::array<char*, 8> blocks{};
std::size_t block_count = 0;
char** rest = nullptr;

void expect(bool holds, std::source_location place = std::source_location::current()) {
  if (holds) return;
  std::fprintf(stderr, "line %u: %m\n", place.line());
  ::_exit(1);
}

void fill() {
  blocks.at(block_count++) = static_cast<char*>(std::memset(std::malloc(kSize), 7, kSize));
}

void check() {
  for (std::size_t block = 0; block < block_count; ++block) {
    expect(blocks[block][0] == 7 && std::memcmp(blocks[block], blocks[block] + 1, kSize - 1) == 0);
  }
}

void churn() {
  for (std::size_t size = 16; size < kSize; size *= 2) {
    void* volatile block = std::calloc(1, size);
    std::memset(block, 1, size);
    void* volatile grown = std::realloc(block, size * 2);
    std::free(grown);
  }
}

void load(scmp_filter_ctx filter, bool all_threads) {
  ::seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, all_threads ? 1 : 0);
  expect(::seccomp_load(filter) == 0);
}

scmp_filter_ctx allowing(std::initializer_list<const char*> more) {
  scmp_filter_ctx filter = ::seccomp_init(SCMP_ACT_KILL_PROCESS);
  std::vector<const char*> names{"read",    "write",    "mmap", "munmap", "mremap",
                                 "madvise", "mprotect", "brk",  "futex",  "exit_group"};
  names.insert(names.end(), more);
  for (const char* name : names) {
    ::seccomp_rule_add(filter, SCMP_ACT_ALLOW, ::seccomp_syscall_resolve_name(name), 0);
  }
  return filter;
}

void forbid_reboot() {
  scmp_filter_ctx filter = ::seccomp_init(SCMP_ACT_ALLOW);
  ::seccomp_rule_add(filter, SCMP_ACT_KILL_PROCESS, SYS_reboot, 0);
  load(filter, true);
}

void run_rest_under_filter() {
  load(allowing({"execve", "access", "openat", "newfstatat", "fstat", "pread64", "close",
                 "getrandom", "arch_prctl", "set_tid_address", "set_robust_list", "rseq",
                 "prlimit64"}),
       false);
  expect(::execv(*rest, rest) == 0);
}

void set_capabilities(bool keeps) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  if (keeps) ::syscall(SYS_capget, &header, sets.data());
  sets[0].effective = sets[0].permitted;
  expect(::syscall(SYS_capset, &header, sets.data()) == 0);
}

void change_user_and_keep_capabilities() {
  expect(::prctl(PR_SET_KEEPCAPS, 1) == 0 && ::setresuid(kNobody, kNobody, kNobody) == 0);
  set_capabilities(true);
  expect(::setresgid(kNobody, kNobody, kNobody) == 0);
}

void drop_capabilities_in_each_thread() {
  std::array<std::jthread, 4> pool;
  for (std::jthread& worker : pool) {
    worker = std::jthread([] {
      for (int round = 0; round < 20; ++round) set_capabilities(false);
    });
  }
}

void go_on_in_child() {
  const pid_t child = ::fork();
  if (child == 0) return;
  int status = -1;
  expect(::waitpid(child, &status, 0) == child && status == 0);
  ::_exit(0);
}

/// Its first half has gone far by then, and its last page was never touched.
void serve_own_faults() {
  auto* start = static_cast<char*>(
      ::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memset(start, 5, kSize / 2);
  fill();
  const int faults = static_cast<int>(::syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY));
  uffdio_api greeting{.api = UFFD_API};
  uffdio_register claim{.range = {reinterpret_cast<std::uintptr_t>(start), kSize},
                        .mode = UFFDIO_REGISTER_MODE_MISSING};
  expect(::ioctl(faults, UFFDIO_API, &greeting) == 0 &&
         ::ioctl(faults, UFFDIO_REGISTER, &claim) == 0);
  const std::jthread server([&] {
    uffd_msg fault{};
    expect(::read(faults, &fault, sizeof fault) == sizeof fault);
    expect(fault.arg.pagefault.address == claim.range.start + kSize - kPage);
    const std::string page(kPage, 'x');
    uffdio_copy copy{.dst = fault.arg.pagefault.address,
                     .src = reinterpret_cast<std::uintptr_t>(page.data()),
                     .len = kPage};
    expect(::ioctl(faults, UFFDIO_COPY, &copy) == 0);
  });
  fill();
  expect(std::count(start, start + kSize / 2, 5) == kSize / 2 && start[kSize - kPage] == 'x');
}

/// The library is beside the program, where only the program's own search path leads.
void trade_blocks(const char* library, int mode) {
  void* handle = ::dlopen(library, RTLD_NOW | mode);
  expect(handle != nullptr);
  const bool is_libc = mode == 0;
  const auto release =
      reinterpret_cast<void (*)(void*)>(::dlsym(handle, is_libc ? "free" : "release"));
  const auto allocate =
      reinterpret_cast<void* (*)(std::size_t)>(::dlsym(handle, is_libc ? "malloc" : "allocate"));
  for (std::size_t size = 16; size < kSize; size *= 4) {
    release(std::malloc(size));
    std::free(allocate(size));
  }
}

/// The other thread is in dlopen nearly all the time, and allocates there.
void fill_beside_dlopen() {
  const std::jthread loader([](const std::stop_token& stop) {
    while (!stop.stop_requested()) ::dlclose(::dlopen("libsandboxed-plugin.so", RTLD_NOW));
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  fill();
}

void pause_for_line() {
  std::array<char, 32> line{};
  expect(::write(STDOUT_FILENO, line.data(),
                 std::snprintf(line.data(), line.size(), "paused %d\n", ::getpid())) > 0);
  expect(::read(STDIN_FILENO, line.data(), 1) >= 0);
}

const std::map<std::string_view, void (*)()> kSteps{
    {"fill", fill},
    {"check", check},
    {"churn", churn},
    {"pause", pause_for_line},
    {"child", go_on_in_child},
    {"thread", [] { std::thread([] {}).join(); }},
    {"pool", drop_capabilities_in_each_thread},
    {"filter", [] { load(allowing({}), false); }},
    {"filter-all", [] { load(allowing({"getpid"}), true); }},
    {"mild-filter", forbid_reboot},
    {"filter-exec", run_rest_under_filter},
    {"exec", [] { expect(::execv(*rest, rest) == 0); }},
    {"keepcaps", change_user_and_keep_capabilities},
    {"dropcaps", [] { set_capabilities(false); }},
    {"unshare", [] { expect(::unshare(CLONE_NEWUSER) == 0); }},
    {"userfaultfd", serve_own_faults},
    {"deepbind", [] { trade_blocks("libsandboxed-plugin.so", RTLD_DEEPBIND); }},
    {"libc", [] { trade_blocks("libc.so.6", 0); }},
    {"loader", fill_beside_dlopen},
};

}  // namespace

int main(int, char** argv) {
  for (rest = argv + 1; *rest != nullptr;) kSteps.at (*rest++)();
}
