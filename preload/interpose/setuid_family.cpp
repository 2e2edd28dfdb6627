// A process that gives up root may lose fard's socket with it, and would otherwise start a job of
// the new user's. Unless `far run` has given it a key, it therefore joins its job first.

#include "preload/interpose/setuid_family.h"

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "preload/attach/connection.h"
#include "preload/evictor/evictor_thread.h"
#include "preload/evictor/privileges.h"
#include "preload/interpose/growth_watch.h"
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
  if (job_key::came_from_far_run() || stage == Stage::local || is_confined ||
      has_joined.exchange(true))
    return;
  const NoCancellation no_cancellation;
  // A pass is lost if the program closes it or fard restarts, and an attachment only by exec.
  if (Connection().leave_pass()) attach();
}

bool has_evictor() { return this_process().channel != nullptr && !shares_memory_with_parent(); }

/// glibc aborts the process unless each of its threads can make the same change, so the evictor
/// keeps its capabilities when the caller does.
template <typename... Ids>
int become(uid_t effective, const char* name, Ids... ids) {
  const growth_watch::Pause pause;
  join_before_becoming(effective);
  const bool keeps = has_evictor() && (is_confined || ::prctl(PR_GET_SECUREBITS) > 0);
  if (keeps) evictor::send_on([] { privileges::keep_capabilities(true); });
  const int result = NextFunction<int(Ids...)>(name).find()(ids...);
  if (keeps) pass_capabilities_to_evictor();
  return result;
}

}  // namespace

void pass_capabilities_to_evictor() {
  static constinit std::atomic<pid_t> caller = 0;
  const kernel::ErrnoGuard keep_errno;
  if (!has_evictor()) return;
  caller = is_confined ? ::getpid() : ::gettid();
  evictor::send_on([] {
    privileges::keep_capabilities(false);
    privileges::copy_capabilities_of(caller);
  });
}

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
