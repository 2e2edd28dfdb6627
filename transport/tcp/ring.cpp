#include "transport/tcp/ring.h"

#include <atomic>

#include "base/error.h"

namespace far::transport::tcp {
namespace {

constexpr unsigned kSubmissionEntries = 256;
/// The kernel keeps any completions beyond these until there is room.
constexpr unsigned kCompletionEntries = 1024;
/// Each costs a system call in every turn, so the ring serves more, or quieter, connections better.
constexpr std::size_t kMostSpinning = 4;
constexpr unsigned kMostTries = 1000;

std::string_view cure_for(Status failure) {
  switch (failure.code) {
    case EPERM:
    case EACCES:
    case ENOSYS:
      return "; it is forbidden here. Set the sysctl kernel.io_uring_disabled=0, and allow "
             "io_uring_setup and io_uring_enter in any seccomp filter (Docker: "
             "--security-opt seccomp=unconfined; systemd: SystemCallFilter=@aio)";
    case ENOMEM:
      return "; raise the locked-memory limit with ulimit -l, or LimitMEMLOCK=infinity";
    case EINVAL:
      return "; it takes Linux 5.19 or later";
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

/// In the form of a completion's result.
int result_of(ssize_t returned) { return returned < 0 ? -errno : static_cast<int>(returned); }

// A single piece spares the kernel from copying in a message and its vector.
int send_now(int socket, const msghdr& message) {
  constexpr int kFlags = MSG_DONTWAIT | MSG_NOSIGNAL;
  const iovec& first = *message.msg_iov;
  return result_of(message.msg_iovlen == 1 ? ::send(socket, first.iov_base, first.iov_len, kFlags)
                                           : ::sendmsg(socket, &message, kFlags));
}

int receive_now(int socket, msghdr& message) {
  const iovec& first = *message.msg_iov;
  return result_of(message.msg_iovlen == 1
                       ? ::recv(socket, first.iov_base, first.iov_len, MSG_DONTWAIT)
                       : ::recvmsg(socket, &message, MSG_DONTWAIT));
}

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

void Ring::Call::send(int socket, const msghdr& message, bool all) {
  // A longer queue goes through the ring, one call a turn, so that it cannot keep others waiting.
  if (task_.urgent_ && all) {
    if (const int result = send_now(socket, message); result != -EAGAIN) {
      ++task_.ring_.counters_.posts;
      ++task_.ring_.counters_.work_requests;
      return finish(result);
    }
  }
  start([&](io_uring_sqe* entry) { io_uring_prep_sendmsg(entry, socket, &message, MSG_NOSIGNAL); });
}

void Ring::Call::receive(int socket, msghdr& message) {
  socket_ = socket;
  message_ = &message;
  if (!task_.urgent_ || task_.ring_.spinning_.size() == kMostSpinning)
    return receive_through_ring();
  pending_ = true;
  tries_left_ = kMostTries;
  task_.ring_.spinning_.push_back(this);
}

void Ring::Call::receive_through_ring() {
  start([&](io_uring_sqe* entry) { io_uring_prep_recvmsg(entry, socket_, message_, 0); });
}

bool Ring::Call::try_to_receive() {
  const int result = receive_now(socket_, *message_);
  if (result == -EAGAIN) {
    if (--tries_left_ > 0) return true;
    receive_through_ring();
  } else {
    ++task_.ring_.counters_.work_requests;
    finish(result);
  }
  return false;
}

void Ring::Call::finish(int result) {
  pending_ = false;
  result_ = result;
  std::uint64_t& calls = task_.ring_.calls_since_urgent_;
  calls = task_.urgent_ ? 0 : calls + 1;
  task_.schedule();
}

void Ring::Call::cancel() {
  Ring& ring = task_.ring();
  if (std::erase(ring.spinning_, this) != 0) pending_ = false;
  if (!pending_) return;
  io_uring_sqe* entry = ring.next_entry();
  io_uring_prep_cancel(entry, this, 0);
  io_uring_sqe_set_data(entry, nullptr);
  while (pending_) require_io_uring(ring.enter(1));
}

Ring::Ring() {
  spinning_.reserve(kMostSpinning);
  io_uring_params params{};
  // Not DEFER_TASKRUN: only an eventfd reports its work to a sleeper, and some kernels signal that
  // after an RCU grace period, 30 ms late.
  params.flags = IORING_SETUP_COOP_TASKRUN | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL |
                 IORING_SETUP_CQSIZE;
  params.cq_entries = kCompletionEntries;
  require_io_uring(status_of(io_uring_queue_init_params(kSubmissionEntries, &ring_, &params)));
  // A filter may allow one call and forbid the other.
  const Status status = status_of(io_uring_get_events(&ring_));
  if (!status.ok()) io_uring_queue_exit(&ring_);
  require_io_uring(status);
}

bool Ring::turn() {
  std::erase_if(spinning_, [](Call* call) { return !call->try_to_receive(); });
  if (!has_work()) return false;
  advance_tasks();
  if (must_enter()) require_io_uring(enter(0));
  reap();
  advance_tasks();
  return true;
}

bool Ring::prepare_to_sleep() {
  if (has_work()) return false;
  if (spinning_.empty()) return true;
  for (Call* call : spinning_) call->receive_through_ring();
  spinning_.clear();
  require_io_uring(enter(0));
  return !has_work();
}

bool Ring::has_work() const {
  return !urgent_tasks_.empty() || !other_tasks_.empty() || kernel_has_work();
}

bool Ring::kernel_has_work() const { return must_enter() || io_uring_cq_ready(&ring_) != 0; }

bool Ring::must_enter() const {
  const unsigned flags = std::atomic_ref(*ring_.sq.kflags).load(std::memory_order_relaxed);
  return (flags & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW)) != 0 ||
         io_uring_sq_ready(&ring_) != 0;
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
  reap();
  return {};
}

void Ring::reap() {
  unsigned head = 0;
  unsigned seen = 0;
  io_uring_cqe* completion = nullptr;
  io_uring_for_each_cqe(&ring_, head, completion) {
    ++seen;
    auto* call = static_cast<Call*>(io_uring_cqe_get_data(completion));
    if (call != nullptr) call->finish(completion->res);
  }
  io_uring_cq_advance(&ring_, seen);
}

void Ring::advance_tasks() {
  while (!urgent_tasks_.empty() || !other_tasks_.empty()) {
    Task* task = (urgent_tasks_.empty() ? other_tasks_ : urgent_tasks_).pop();
    task->scheduled_ = false;
    task->advance();
  }
}

}  // namespace far::transport::tcp
