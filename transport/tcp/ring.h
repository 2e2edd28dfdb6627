#pragma once

#include <liburing.h>

#include <optional>
#include <utility>
#include <vector>

#include "transport/link.h"
#include "transport/queue.h"

namespace far::transport::tcp {

/// An io_uring for one thread. The kernel moves bytes only on that thread, and raises a flag in
/// shared memory when it could, so looking for work takes no system call.
///
/// Waiting through the ring costs each end about 1.5 microseconds more than spinning on the socket,
/// so an urgent task's small sends, and its receives for a while, are plain system calls.
class Ring {
 public:
  /// Something that takes its next step when one of its calls ends.
  class Task {
   public:
    explicit Task(Ring& ring) : ring_(ring) {}
    Task(Task&&) = delete;
    virtual ~Task();

    /// May destroy this task or others.
    virtual void advance() = 0;
    /// Has advance() run in the next turn.
    void schedule();
    Ring& ring() const { return ring_; }
    /// Whether its long calls would be likely to keep an urgent task waiting.
    bool is_in_the_way() const { return !urgent_ && ring_.calls_since_urgent_ < kCallsOfCourtesy; }

   protected:
    /// Urgent tasks advance, and so reach the kernel, before the others.
    void set_urgent(bool urgent) { urgent_ = urgent; }

   private:
    friend class Ring;

    Ring& ring_;
    bool urgent_ = false;
    bool scheduled_ = false;
  };

  /// A place for one operation at a time.
  class Call {
   public:
    explicit Call(Task& task) : task_(task) {}
    Call(Call&&) = delete;
    ~Call() { cancel(); }

    /// Neither under way nor holding a result.
    bool idle() const { return !pending_ && !result_; }
    /// The caller fills in the entry, with one of the io_uring_prep functions.
    template <typename Prepare>
    void start(Prepare prepare) {
      io_uring_sqe* entry = task_.ring().next_entry();
      prepare(entry);
      io_uring_sqe_set_data(entry, this);
      pending_ = true;
    }
    /// `message` must last until the call ends. `all` says that nothing more is waiting to go.
    void send(int socket, const msghdr& message, bool all);
    void receive(int socket, msghdr& message);
    /// A count or a negated errno, once.
    std::optional<int> take_result() { return std::exchange(result_, std::nullopt); }
    /// The kernel has let go of the operation's memory when this returns.
    void cancel();

   private:
    friend class Ring;

    void finish(int result);
    void receive_through_ring();
    /// Returns whether to try again.
    bool try_to_receive();

    Task& task_;
    bool pending_ = false;
    int socket_ = -1;
    msghdr* message_ = nullptr;
    unsigned tries_left_ = 0;
    std::optional<int> result_;
  };

  /// Throws Error, with the cure, where io_uring is forbidden.
  Ring();
  Ring(Ring&&) = delete;
  ~Ring() { io_uring_queue_exit(&ring_); }

  /// Advances the tasks that can. Returns whether there was work.
  bool turn();
  /// Returns false if turn() has work already. Otherwise descriptor() becomes readable when it has.
  bool prepare_to_sleep();
  int descriptor() const { return ring_.ring_fd; }
  const Driver::Counters& counters() const { return counters_; }

 private:
  static constexpr std::uint64_t kCallsOfCourtesy = 16;

  bool has_work() const;
  bool kernel_has_work() const;
  bool must_enter() const;
  io_uring_sqe* next_entry();
  /// Submits, lets the kernel run what is ready, and schedules the tasks whose calls ended.
  Status enter(unsigned least_completions);
  void reap();
  void advance_tasks();

  io_uring ring_{};
  /// Receives that each turn tries directly.
  std::vector<Call*> spinning_;
  Queue<Task*> urgent_tasks_;
  Queue<Task*> other_tasks_;
  std::uint64_t calls_since_urgent_ = 0;
  Driver::Counters counters_;
};

}  // namespace far::transport::tcp
