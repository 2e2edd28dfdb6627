#pragma once

/// A thread that has overflowed its stack can run a handler only on another one. The shim lends one
/// to the thread that attaches the process, for as long as that has none of its own.
namespace far::shim::spare_stack {

void lend_to_this_thread();

}  // namespace far::shim::spare_stack
