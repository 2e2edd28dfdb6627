#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace far::shim {

/// What the calling thread is doing, where that changes what an interposed call may do.
enum class Role : std::uint8_t {
  program,
  /// Inside dlsym or pthread_create for the shim: no real allocator can be entered.
  starting,
  evictor,
};

inline thread_local Role role __attribute__((tls_model("initial-exec"))) = Role::program;

/// Set in the shim's threads, whose descriptor 2 is not the program's.
inline thread_local bool has_own_descriptors __attribute__((tls_model("initial-exec"))) = false;

/// A seccomp filter may kill the program's threads for any call that an allocator would not make.
inline constinit std::atomic<bool> is_confined = false;

inline bool may_call_freely() {
  return !is_confined.load(std::memory_order_relaxed) || role == Role::evictor;
}

class RoleGuard {
 public:
  explicit RoleGuard(Role temporary) : before_(role) { role = temporary; }
  RoleGuard(RoleGuard&&) = delete;
  ~RoleGuard() { role = before_; }

 private:
  Role before_;
};

/// malloc and mmap are not cancellation points, though some calls that attaching makes are.
class NoCancellation {
 public:
  NoCancellation() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(NoCancellation&&) = delete;
  ~NoCancellation() { ::pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace far::shim
