// Ways to reach the kernel other than the usual functions of libc.

#include <dlfcn.h>
#include <linux/sched.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <csignal>
#include <cstdlib>
#include <cstring>

#include "tests/programs/compat/cases.h"

namespace far::compat {
namespace {

constexpr const char* kGroup = "bypass";
constexpr std::size_t kSize = 3 * kMiB;
// From Linux 6.13.
constexpr int kInstallGuard = 102;
constexpr int kRemoveGuard = 103;

CASE(what_syscall_maps_and_grows_is_far_memory) {
  const Memory first = kSyscall.map(nullptr, kSize, kReadWrite, kAnonymous);
  check_still_pages(first, kFirst);
  const Memory grown = kSyscall.remap(first, 2 * kSize, MREMAP_MAYMOVE);
  check(grown.first(kSize), kFirst);
  check_still_pages(grown, kSecond);
}

CASE(syscall_keeps_its_results_and_errors) {
  errno = 0;
  EXPECT(syscall(SYS_getpid) == getpid() && errno == 0);
  EXPECT(syscall(SYS_close, -1) == -1 && errno == EBADF);
  EXPECT(syscall(SYS_munmap, 1, kPage) == -1 && errno == EINVAL);
  EXPECT(syscall(SYS_clone3, nullptr, 0) == -1 && errno == EINVAL);
  EXPECT(syscall(SYS_clone3, kPage, sizeof(clone_args)) == -1 && errno == EFAULT);
  EXPECT(syscall(SYS_brk, 0) == reinterpret_cast<long>(sbrk(0)));
}

CASE(what_brk_adds_is_far_memory) {
  auto* start = static_cast<std::byte*>(sbrk(0));
  EXPECT(brk(start + kSize) == 0 && sbrk(0) == start + kSize);
  syscall(SYS_brk, start + 2 * kSize);
  const Memory added = whole_pages({start, 2 * kSize});
  check_still_pages(added, kFirst);
  evict(added);
  EXPECT(brk(start) == 0 && brk(start + 2 * kSize) == 0);
  check(added, kZeros);
  EXPECT(brk(start) == 0);
}

CASE_BOTH_WAYS(mapping_that_grew_before_the_attach_grows_again) {
  const Calls growth = calls.raw ? kRaw : kSyscall;
  const Memory room = map_far(4 * kMiB);
  EXPECT(kLibc.unmap(room.subspan(kMiB)) == 0);
  fill(room.first(kMiB), kFirst);
  const Memory grown = growth.remap(room.first(kMiB), 2 * kMiB, 0);
  const Memory moved = growth.remap(map_far(kMiB), 2 * kMiB, MREMAP_MAYMOVE);
  check_still_pages(moved, kSecond);
  evict(grown);
  const Memory larger = kLibc.remap(grown, kLarge, MREMAP_MAYMOVE);
  EXPECT(!larger.empty());
  check(larger.first(kMiB), kFirst);
}

/// With no pause between them, fard cannot tell these calls from those of three threads.
CASE(a_discard_a_remap_and_a_fork_in_a_row_leave_no_doubt) {
  constexpr std::size_t kPiece = 8 * kPage;
  const Memory region = remote_region(kSize, kFirst);
  const Memory room = map_far(kSize, PROT_NONE);
  for (std::size_t offset = 0; offset < 40 * kPiece; offset += kPiece) {
    const Memory piece = region.subspan(offset, kPiece);
    EXPECT(kRaw.advise(piece.first(kPage), MADV_DONTNEED) == 0);
    const Memory moved = kRaw.remap(piece, kPiece, MREMAP_MAYMOVE | MREMAP_FIXED, &room[offset]);
    in_child(
        [&] {
          check(moved.first(kPage), kZeros);
          check(moved.subspan(kPage), kFirst.from(offset + kPage));
        },
        kRaw);
  }
}

CASE(an_unmap_a_growth_and_a_move_in_a_row_leave_no_doubt) {
  constexpr std::size_t kPiece = 8 * kPage;
  const Memory region = remote_region(kSize, kFirst);
  const Memory room = map_far(kSize, PROT_NONE);
  for (std::size_t offset = 0; offset < 40 * kPiece; offset += kPiece) {
    const Memory piece = region.subspan(offset, kPiece);
    EXPECT(kRaw.unmap(piece.subspan(kPiece / 2)) == 0);
    EXPECT(!kRaw.remap(piece.first(kPiece / 2), kPiece, 0).empty());
    const Memory moved = kRaw.remap(piece, kPiece, MREMAP_MAYMOVE | MREMAP_FIXED, &room[offset]);
    check(moved.first(kPiece / 2), kFirst.from(offset));
    check(moved.subspan(kPiece / 2), kZeros);
  }
}

/// Each kind of child must come from one side of every mremap, and have the program's signal mask.
CASE(forks_without_handlers_wait_for_a_remap) {
  static std::array<std::byte*, 2> places;
  const Memory region = remote_region(kSize, kFirst);
  const Memory other = map_far(kSize, PROT_NONE);
  places[0] = region.data();
  places[1] = other.data();
  const Meanwhile moving([side = 0]() mutable {
    const int flags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
    EXPECT(!kLibc.remap({places[side], kSize}, kSize, flags, places[1 - side]).empty());
    EXPECT(kLibc.protect({places[side], kSize}, PROT_READ) == 0);
    side = 1 - side;
  });
  const auto child = [](void*) {
    sigset_t blocked;
    EXPECT(sigprocmask(SIG_BLOCK, nullptr, &blocked) == 0 && sigismember(&blocked, SIGTERM) == 0);
    EXPECT(holds({places[0], kPage}, kFirst) || holds({places[1], kPage}, kFirst));
    _exit(0);
    return 0;
  };
  const Memory stack = map_far(kMiB);
  const auto run = [&](long started) {
    EXPECT(started >= 0);
    if (started == 0) child(nullptr);
    expect_success(static_cast<pid_t>(started));
  };
  clone_args plain{.exit_signal = SIGCHLD};
  for (int round = 0; round < 10; ++round) {
    run(_Fork());
    run(syscall(SYS_fork));
    run(syscall(SYS_clone3, &plain, sizeof plain));
    run(clone(child, stack.data() + stack.size(), SIGCHLD, nullptr));
  }
}

CASE(a_guard_leaves_zeros_as_far_as_it_got) {
  const Memory probe = map_far(kPage);
  if (kRaw.advise(probe, kInstallGuard) != 0) return say("this kernel has no guard pages");
  const int self = static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0));
  for (int way = 0; way < 3; ++way) {
    const Memory region = remote_region(kSize, kFirst);
    const Memory locked = region.subspan(kMiB, kPage);
    EXPECT(kLibc.lock(locked) == 0);
    const iovec whole{region.data(), region.size()};
    const long result = way == 2 ? process_madvise(self, &whole, 1, kInstallGuard, 0)
                                 : (way == 0 ? kLibc : kSyscall).advise(region, kInstallGuard);
    EXPECT(result == -1 && errno == EINVAL);
    EXPECT(kLibc.advise(region, kRemoveGuard) == 0);
    check(region.first(kMiB), kZeros);
    check(region.subspan(kMiB), kFirst.from(kMiB));
  }
}

/// Overwrites the start of a function with a jump, as MPI libraries do.
void patch(void* function, void* hook) {
  std::array<unsigned char, 13> jump{0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0xe3};
  std::memcpy(&jump[2], static_cast<void*>(&hook), sizeof hook);
  auto* code = static_cast<std::byte*>(function);
  const Memory pages{code - reinterpret_cast<std::uintptr_t>(code) % kPage, 2 * kPage};
  EXPECT(kLibc.protect(pages, kReadWrite | PROT_EXEC) == 0);
  std::memcpy(code, jump.data(), jump.size());
}

/// Memory that the hook's library has registered with a network card.
std::atomic<const std::byte*> registered = nullptr;

void note_release(const void* start, std::size_t length) {
  const auto* first = static_cast<const std::byte*>(start);
  if (first <= registered && registered < first + length) registered = nullptr;
}

int hooked_munmap(void* start, std::size_t length) {
  note_release(start, length);
  return static_cast<int>(syscall(SYS_munmap, start, length));
}

void* hooked_mremap(void* start, std::size_t length, std::size_t size, int flags, void* target) {
  note_release(start, length);
  return reinterpret_cast<void*>(syscall(SYS_mremap, start, length, size, flags, target));
}

void* hooked_mmap(void* start, std::size_t length, int protection, int flags, int file, off_t at) {
  return reinterpret_cast<void*>(syscall(SYS_mmap, start, length, protection, flags, file, at));
}

void check_under_hooks(void* library) {
  patch(dlsym(library, "munmap"), reinterpret_cast<void*>(hooked_munmap));
  patch(dlsym(library, "mremap"), reinterpret_cast<void*>(hooked_mremap));
  patch(dlsym(library, "mmap"), reinterpret_cast<void*>(hooked_mmap));
  std::jthread([] { check_still_pages(map_far(kSize), kFirst); }).join();
  const auto is_heard = [](Memory memory, auto release) {
    registered = &memory[kMiB];
    release(memory);
    return registered == nullptr;
  };
  EXPECT(is_heard(map_far(kSize), [](Memory memory) { kLibc.unmap(memory); }));
  EXPECT(
      is_heard(map_far(kSize), [](Memory memory) { kLibc.remap(memory, kLarge, MREMAP_MAYMOVE); }));
  const Memory block{static_cast<std::byte*>(std::malloc(2 * kLarge)), 2 * kLarge};
  EXPECT(is_heard(block, [](Memory memory) { std::free(memory.data()); }));
}

CASE(hooks_in_libc_hear_of_memory_that_goes) {
  check_under_hooks(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD));
}

CASE(hooks_in_the_first_definitions_hear_of_memory_that_goes) { check_under_hooks(RTLD_DEFAULT); }

}  // namespace
}  // namespace far::compat
