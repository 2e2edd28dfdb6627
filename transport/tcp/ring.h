#pragma once

#include <liburing.h>

#include <optional>
#include <utility>

#include "base/fd.h"
#include "transport/link.h"
#include "transport/queue.h"

namespace far::transport::tcp {

/// An io_uring that belongs to the thread that made it. The kernel moves bytes only while that
/// thread is inside one of these calls, and raises a flag in shared memory when it could, so
/// looking for work takes no system call.
class Ring {
 public:
  /// Something that takes its next step when one of its calls ends.
  class Task {
   public:
    explicit Task(Ring& ring) : ring_(ring) {}
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    virtual ~Task();

    /// May destroy this task or others.
    virtual void advance() = 0;
    /// Has advance() run in the next turn.
    void schedule();
    Ring& ring() const { return ring_; }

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
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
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
    /// A count or a negated errno, once.
    std::optional<int> take_result() { return std::exchange(result_, std::nullopt); }
    /// The kernel has let go of the operation's memory when this returns.
    void cancel();

   private:
    friend class Ring;

    Task& task_;
    bool pending_ = false;
    std::optional<int> result_;
  };

  /// Throws Error, with the cure, where io_uring is forbidden.
  Ring();
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { io_uring_queue_exit(&ring_); }

  /// Advances the tasks that can, with at most one system call. Returns whether there was work.
  bool turn();
  /// Returns false if turn() has work already. Otherwise descriptor() becomes readable when it has.
  bool prepare_to_sleep();
  int descriptor() const { return doorbell_.get(); }
  /// Makes descriptor() readable. Any thread may call it.
  void wake() const;
  const Driver::Counters& counters() const { return counters_; }

 private:
  bool has_work() const;
  bool kernel_has_work() const;
  io_uring_sqe* next_entry();
  /// Submits, lets the kernel run what is ready, and schedules the tasks whose calls ended.
  Status enter(unsigned least_completions);
  void advance_tasks();
  void set_doorbell(bool on);

  io_uring ring_{};
  Fd doorbell_;
  bool doorbell_on_ = true;
  Queue<Task*> urgent_tasks_;
  Queue<Task*> other_tasks_;
  Driver::Counters counters_;
};

}  // namespace far::transport::tcp
