#pragma once

/// The kernel fetches no page while it dumps core. So in an attached process the shim stands in for
/// the default action of each signal that dumps, and shows the program only what it set itself.
namespace far::shim::dispositions {

/// Call it each time that the process attaches.
void take_over();

}  // namespace far::shim::dispositions
