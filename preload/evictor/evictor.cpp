#include "preload/evictor/evictor.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "preload/attach/crash.h"
#include "preload/evictor/stuck_remap.h"
#include "preload/kernel.h"
#include "preload/settings.h"
#include "preload/thread_role.h"

namespace far::shim {
namespace {

constexpr long kUpkeepMs = 200;
constexpr long kSettlingMs = 5;
/// While tasks keep coming the heap is changing, and so may the rest be.
constexpr long kBusyCgroupMs = 25;

[[noreturn]] void stop_out_of_reach(const Connection& connection) {
  const bool refused = connection.failure() == Connection::Failure::final;
  report({"stopping ", program_invocation_short_name, ", whose far memory is out of reach",
          refused ? ": " : " for longer than FAR_WAIT: ", connection.problem()});
  stop_process();
}

}  // namespace

void stop_process() {
  ::kill(::getpid(), SIGKILL);
  ::_exit(128 + SIGKILL);
}

bool Evictor::attach() {
  const auto fail = [&](std::string_view action, int code) {
    desk_.problem.add({"cannot ", action, ": ", describe_errno(code)});
    return false;
  };
  role = Role::evictor;
  has_own_descriptors = true;
  kernel::set_signal_mask(~0ULL);
  privileges::keep_capabilities(false);
  ::prctl(PR_SET_NAME, "far-evictor");
  // The program can then close what it likes, and its pipes are not held open.
  if (::close_range(0, ~0U, CLOSE_RANGE_UNSHARE) != 0) return fail("unshare descriptors", errno);
  if (desk_.is_guest) follower_.emplace();
  // A program that can do without far memory does not wait long for a daemon that is down.
  const std::int64_t timeout = desk_.token || settings().required ? settings().wait_seconds : 1;
  const bool attached = connection_.persist(timeout, Connection::Failure::interrupted, [&] {
    return desk_.token ? connection_.resume(*desk_.token)
                       : connection_.greet() && connection_.attach(desk_.identity);
  });
  if (!attached) {
    if (desk_.token && connection_.failure() == Connection::Failure::interrupted) {
      stop_out_of_reach(connection_);
    }
    desk_.problem.add({connection_.problem()});
    return false;
  }
  const Status opened = staging_.open(desk_.staging_area, connection_);
  if (!opened.ok()) return fail("register the staging area", opened.code);

  Channel& channel = connection_.channel();
  channel.declines_runahead = settings().declines_runahead ? 1 : 0;
  channel.evictor_thread = static_cast<std::uint32_t>(::gettid());
  channel.has_huge_pages = has_huge_pages() && ::prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 0;
  if (!connection_.open_gate(desk_.identity)) {
    desk_.problem.add({connection_.problem()});
    return false;
  }
  if (!connection_.guard_forks() &&
      (connection_.failure() == Connection::Failure::final || !resume())) {
    // Its parent's gate is gone, so a child cannot go on without an evictor now.
    if (desk_.token) stop_out_of_reach(connection_);
    desk_.problem.add({connection_.problem()});
    return false;
  }
  next_cgroup_ms_ = kernel::now_ms() + kBusyCgroupMs;
  return true;
}

void Evictor::serve() {
  if (connection_.channel().task.state == Task::State::posted) run_task();
  for (;;) {
    const long pause_ms = std::min(settling_round_ ? kSettlingMs : kUpkeepMs, adoption_.pause_ms());
    const Status woken =
        connection_.wait(pause_ms, desk_.is_guest || crash::is_under_way() ? ~0ULL : kAllButSetId);
    if (channel().dismissed != 0) return;
    if (desk_.may_adopt) adoption_.tend(connection_, staging_.spare_pages());
    if (woken.ok()) {
      run_task();
    } else if (woken.code != EAGAIN) {
      reconnect();
      if (channel().dismissed != 0) return;
    }
    if (auto* errand = desk_.errand.load()) {
      errand();
      desk_.errand = nullptr;
    }
    follow_settling();
    crash::tend(connection_.channel(), cgroup_);
    if (kernel::now_ms() >= next_upkeep_ms_) upkeep();
    if (kernel::now_ms() >= next_cgroup_ms_) report_cgroup();
  }
}

void Evictor::run_task() {
  Channel& channel = connection_.channel();
  Task::State expected = Task::State::posted;
  if (channel.task.state.compare_exchange_strong(expected, Task::State::running)) {
    if (channel.task.kind == Task::Kind::exchange) adoption_.check_before_eviction(connection_);
    staging_.run(channel);
    channel.task.state = Task::State::done;
    worked_since_upkeep_ = true;
  }
  // Even with nothing done, fard learns that this thread is alive.
  connection_.nudge();
  staging_.tidy_up();
}

void Evictor::follow_settling() {
  Channel& channel = connection_.channel();
  const std::uint32_t asked = channel.settle_asked;
  if (asked == channel.settled) return;
  if (settling_round_ != asked) threads_.start();
  settling_round_ = asked;
  if (!threads_.all_moved_on()) return;
  settling_round_.reset();
  channel.settled = asked;
  connection_.nudge();
}

void Evictor::upkeep() {
  if (!std::exchange(worked_since_upkeep_, false)) staging_.drop_spares();
  // A short-lived child should not pay for this.
  if (std::exchange(next_upkeep_ms_, kernel::now_ms() + kUpkeepMs) == 0) return;
  Footprint& footprint = connection_.channel().footprint;
  measure_footprint(footprint);
  if (footprint.locked_bytes > 0) free_stuck_remap(connection_.heap());
  if (follower_) follower_->follow();
  end_if_last_thread();
}

void Evictor::report_cgroup() {
  next_cgroup_ms_ = kernel::now_ms() + kBusyCgroupMs;
  CgroupReport& report = connection_.channel().cgroup;
  if (report.unwanted == 0) cgroup_.publish(report);
}

bool Evictor::resume() {
  return connection_.persist(settings().wait_seconds, Connection::Failure::unreachable, [&] {
    return channel().dismissed != 0 ||
           (connection_.resume() && connection_.open_gate(desk_.identity) &&
            connection_.guard_forks());
  });
}

void Evictor::reconnect() {
  if (!resume()) stop_out_of_reach(connection_);
  // The last daemon may have died between posting a task and saying so.
  run_task();
}

}  // namespace far::shim
