#include "preload/fork_gate.h"

#include <sys/mman.h>

#include "preload/kernel.h"

namespace far::shim {

bool ForkGate::set_up(PageNumber page, const Fd& device, Connection& connection) {
  Result<Userfault> gate = Userfault::create(device);
  if (!gate.ok()) return true;
  if (!connection.have_fork_events_enabled(*gate)) return false;
  // In a child, the old mapping may still belong to the parent's gate.
  const void* mapped = kernel::mmap(kernel::pointer_to(page), kPageSize, PROT_NONE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  if (mapped != MAP_FAILED &&
      gate->watch(PageRange::of(page, Pages{1}), Userfault::Mode::marked).ok()) {
    gate_ = std::move(*gate);
  }
  return true;
}

void ForkGate::ask_about_fork(Channel& channel) {
  asking_ = true;
  ++channel.forks_held;
}

void ForkGate::let_cleared_fork_pass(const Channel& channel) {
  if (!asking_ || channel.forks_cleared != channel.forks_held) return;
  asking_ = false;
  // Only the oldest: a later fork may have come after fard looked.
  UserfaultMessage event;
  if (!gate_.read({&event, 1}).ok()) {
    // The program's limit leaves no descriptor to read it with. Closing lets every fork pass.
    gate_ = {};
  } else if (event.kind == UserfaultMessage::Kind::fork) {
    const Fd gate_of_child(event.child_descriptor());
  }
}

}  // namespace far::shim
