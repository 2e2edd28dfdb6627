#include "transport/tcp/ring.h"

#include <sys/eventfd.h>

#include <atomic>

#include "base/error.h"

namespace far::transport::tcp {
namespace {

constexpr unsigned kSubmissionEntries = 256;
/// The kernel keeps any completions beyond these until there is room.
constexpr unsigned kCompletionEntries = 1024;

std::string_view cure_for(Status failure) {
  switch (failure.code) {
    case EPERM:
    case EACCES:
    case ENOSYS:
      return "; it is forbidden here. Set the sysctl kernel.io_uring_disabled=0, and allow "
             "io_uring_setup, io_uring_enter and io_uring_register in any seccomp filter (Docker: "
             "--security-opt seccomp=unconfined; systemd: SystemCallFilter=@aio)";
    case ENOMEM:
      return "; raise the locked-memory limit with ulimit -l, or LimitMEMLOCK=infinity";
    case EINVAL:
      return "; it takes Linux 6.1 or later";
    case EEXIST:
      return "; only the thread that made a driver may use it";
    default:
      return "";
  }
}

void require_io_uring(Status status) {
  if (status.ok()) return;
  throw Error("cannot use io_uring, which the TCP transport needs: {}{}", describe(status),
              cure_for(status));
}

Status status_of(int returned) { return {returned < 0 ? -returned : 0}; }

}  // namespace

Ring::Task::~Task() {
  if (!scheduled_) return;
  const auto is_this = [this](const Task* task) { return task == this; };
  ring_.urgent_tasks_.erase_if(is_this);
  ring_.other_tasks_.erase_if(is_this);
}

void Ring::Task::schedule() {
  if (std::exchange(scheduled_, true)) return;
  (urgent_ ? ring_.urgent_tasks_ : ring_.other_tasks_).push(this);
}

void Ring::Call::cancel() {
  Ring& ring = task_.ring();
  if (pending_) {
    io_uring_sqe* entry = io_uring_get_sqe(&ring.ring_);
    while (entry == nullptr && ring.enter(0).ok()) entry = io_uring_get_sqe(&ring.ring_);
    if (entry != nullptr) {
      io_uring_prep_cancel(entry, this, 0);
      io_uring_sqe_set_data(entry, nullptr);
    }
  }
  // Entering fails only on another thread, after the ring's own has ended and its calls with it.
  while (pending_ && ring.enter(1).ok()) continue;
  pending_ = false;
}

Ring::Ring()
    : doorbell_(require(Fd::of_call(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), "make an eventfd")) {
  io_uring_params params{};
  params.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
                 IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE;
  params.cq_entries = kCompletionEntries;
  require_io_uring(status_of(io_uring_queue_init_params(kSubmissionEntries, &ring_, &params)));
  // The ring's own descriptor does not wake a poller for deferred work; an eventfd does.
  Status status = status_of(io_uring_register_eventfd(&ring_, doorbell_.get()));
  if (status.ok()) status = enter(0);
  if (!status.ok()) io_uring_queue_exit(&ring_);
  require_io_uring(status);
}

bool Ring::turn() {
  if (doorbell_on_) set_doorbell(false);
  if (!has_work()) return false;
  advance_tasks();
  if (kernel_has_work()) {
    require_io_uring(enter(0));
    advance_tasks();
  }
  return true;
}

bool Ring::prepare_to_sleep() {
  if (has_work()) return false;
  eventfd_t rings = 0;
  ::eventfd_read(doorbell_.get(), &rings);
  set_doorbell(true);
  return !has_work();
}

void Ring::wake() const { ::eventfd_write(doorbell_.get(), 1); }

bool Ring::has_work() const {
  return !urgent_tasks_.empty() || !other_tasks_.empty() || kernel_has_work();
}

bool Ring::kernel_has_work() const {
  const unsigned flags = std::atomic_ref(*ring_.sq.kflags).load();
  return (flags & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0 ||
         io_uring_sq_ready(&ring_) != 0 || io_uring_cq_ready(&ring_) != 0;
}

io_uring_sqe* Ring::next_entry() {
  ++counters_.work_requests;
  while (io_uring_sq_space_left(&ring_) == 0) require_io_uring(enter(0));
  return io_uring_get_sqe(&ring_);
}

Status Ring::enter(unsigned least_completions) {
  ++counters_.posts;
  const Status status =
      status_of(least_completions == 0 ? io_uring_submit_and_get_events(&ring_)
                                       : io_uring_submit_and_wait(&ring_, least_completions));
  const bool passing = status.code == EINTR || status.code == EAGAIN || status.code == EBUSY;
  if (!status.ok() && !passing) return status;
  unsigned head = 0;
  unsigned seen = 0;
  io_uring_cqe* completion = nullptr;
  io_uring_for_each_cqe(&ring_, head, completion) {
    ++seen;
    auto* call = static_cast<Call*>(io_uring_cqe_get_data(completion));
    if (call == nullptr) continue;
    call->pending_ = false;
    call->result_ = completion->res;
    call->task_.schedule();
  }
  io_uring_cq_advance(&ring_, seen);
  return {};
}

void Ring::advance_tasks() {
  while (!urgent_tasks_.empty() || !other_tasks_.empty()) {
    Task* task = (urgent_tasks_.empty() ? other_tasks_ : urgent_tasks_).pop();
    task->scheduled_ = false;
    task->advance();
  }
}

// Sequentially consistent, so that either the kernel sees the doorbell on or we see its flag.
void Ring::set_doorbell(bool on) {
  std::atomic_ref(*ring_.cq.kflags).store(on ? 0 : IORING_CQ_EVENTFD_DISABLED);
  doorbell_on_ = on;
}

}  // namespace far::transport::tcp
