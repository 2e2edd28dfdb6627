// A process that gives up root may lose fard's socket with it, and would otherwise start a job of
// the new user's. Unless `far run` has given it a key, it therefore joins its job first.

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "preload/attach/connection.h"
#include "preload/interpose/lifecycle.h"
#include "preload/job_key.h"
#include "preload/next_function.h"

namespace far::shim {
namespace {

constexpr auto kUnchanged = static_cast<uid_t>(-1);

constinit std::atomic<bool> has_joined = false;

void join_before_becoming(uid_t user) {
  if (user == kUnchanged || user == 0 || ::geteuid() != 0 || ::getauxval(AT_SECURE) != 0) return;
  const kernel::ErrnoGuard keep_errno;
  ensure_started();
  if (job_key::came_from_far_run() || stage == Stage::local || has_joined.exchange(true)) return;
  const NoCancellation no_cancellation;
  // A pass is lost if the program closes it or fard restarts, and an attachment only by exec. But
  // glibc aborts a process with threads that keeps its capabilities and changes ids again.
  if (Connection().leave_pass() && ::prctl(PR_GET_SECUREBITS) == 0) attach();
}

template <typename... Ids>
int become(uid_t effective, const char* name, Ids... ids) {
  join_before_becoming(effective);
  return NextFunction<int(Ids...)>(name).find()(ids...);
}

}  // namespace
}  // namespace far::shim

using far::shim::become;

FAR_EXPORT int setuid(uid_t user) noexcept { return become(user, "setuid", user); }

FAR_EXPORT int seteuid(uid_t user) noexcept { return become(user, "seteuid", user); }

FAR_EXPORT int setreuid(uid_t real, uid_t effective) noexcept {
  return become(effective, "setreuid", real, effective);
}

FAR_EXPORT int setresuid(uid_t real, uid_t effective, uid_t saved) noexcept {
  return become(effective, "setresuid", real, effective, saved);
}
