#include "preload/attach/spare_stack.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "preload/kernel.h"

namespace far::shim::spare_stack {
namespace {

/// The program's handlers that ask for SA_ONSTACK run here too.
constexpr std::size_t kStackSize = kib(512).count;

/// It outlives a fork, whose child has one thread.
constinit std::byte* memory = nullptr;
constinit pid_t lent_in = 0;
constinit thread_local bool borrows __attribute__((tls_model("initial-exec"))) = false;

int set_stack(const stack_t* wanted, stack_t* old) {
  return static_cast<int>(::syscall(SYS_sigaltstack, wanted, old));
}

void install_unless_taken() {
  stack_t present{};
  if (set_stack(nullptr, &present) != 0 || (present.ss_flags & SS_DISABLE) == 0) return;
  const stack_t spare{.ss_sp = memory, .ss_size = kStackSize};
  set_stack(&spare, nullptr);
}

}  // namespace

int change(const stack_t* wanted, stack_t* old) {
  if (set_stack(wanted, old) != 0) return -1;
  if (!borrows) return 0;
  if (old != nullptr && old->ss_sp == memory) *old = {.ss_flags = SS_DISABLE};
  if (wanted != nullptr) install_unless_taken();
  return 0;
}

void lend_to_this_thread() {
  if (std::exchange(lent_in, ::getpid()) == ::getpid()) return;
  if (memory == nullptr) {
    std::byte* guard = kernel::map_local(kPageSize + kStackSize);
    if (guard == nullptr) return;
    kernel::mprotect(guard, kPageSize, PROT_NONE);
    memory = guard + kPageSize;
  }
  borrows = true;
  install_unless_taken();
}

}  // namespace far::shim::spare_stack
