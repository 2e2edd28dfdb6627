#pragma once

/// Attaches a process that grows with no call that the shim sees, by filling its global variables
/// or what it mapped by raw calls.
///
/// A thread would be a burden to every small program. So one with a single thread has a timer on
/// its processor time, whose signal comes only in user code, and interrupts no call. One that
/// starts threads gets another, the watcher. Both end with the attach. Every call keeps errno.
namespace far::shim::growth_watch {

using Action = void (*)();

/// Call it before any other.
void prepare(Action attach);
/// In a new program, and in a fork's child.
void start();
void stop_timer();
void before_first_thread();
/// Has the watcher attach the process, and gives it a moment to. Returns false if there is none.
bool leave_attaching_to_watcher();

/// There is neither while one lasts. A new watcher has the caller's privileges, and no more.
class Pause {
 public:
  Pause();
  Pause(Pause&&) = delete;
  ~Pause();

 private:
  bool had_timer_ = false;
  bool is_pausing_ = false;
};

}  // namespace far::shim::growth_watch
