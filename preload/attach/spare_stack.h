#pragma once

#include <csignal>

/// A signal stack for one thread, while it has none of its own. The shim's handlers then work after
/// a stack overflow, and do not cause one in a coroutine.
namespace far::shim::spare_stack {

/// Only the first call in a process has any effect.
void lend_to_this_thread();
/// sigaltstack, with the spare one hidden.
int change(const stack_t* wanted, stack_t* old);

}  // namespace far::shim::spare_stack
