#pragma once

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

class RoleGuard {
 public:
  explicit RoleGuard(Role temporary) : before_(role) { role = temporary; }
  RoleGuard(RoleGuard&&) = delete;
  ~RoleGuard() { role = before_; }

 private:
  Role before_;
};

}  // namespace far::shim
