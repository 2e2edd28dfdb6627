#include "client/store/mover_threads.h"

#include <pthread.h>

#include <deque>
#include <future>
#include <thread>

#include "base/mailbox.h"
#include "transport/precedence.h"
#include "transport/spinner.h"

namespace far::store {
namespace {

using Chore = Movers::Chore;

/// Carries chores from any thread to one. Unlike a Mailbox, it allocates nothing, and makes a
/// system call only if that one sleeps.
class alignas(64) ChoreQueue {
 public:
  void push(Chore& chore) {
    chore.next = newest_.load(std::memory_order_relaxed);
    while (!newest_.compare_exchange_weak(chore.next, &chore)) continue;
  }
  void wake() {
    if (asleep_ && newest_ != nullptr && asleep_.exchange(false)) ::eventfd_write(bell_.get(), 1);
  }

  /// Calls `visit(Chore&)` on each, oldest first. Returns whether there was any.
  template <typename Visit>
  bool take_each(Visit visit) {
    if (newest_.load(std::memory_order_relaxed) == nullptr) return false;
    Chore* oldest = nullptr;
    for (Chore* rest = newest_.exchange(nullptr); rest != nullptr;) {
      oldest = std::exchange(rest, std::exchange(rest->next, oldest));
    }
    while (oldest != nullptr) visit(*std::exchange(oldest, oldest->next));
    return true;
  }
  bool prepare_to_sleep() {
    // Unless the last request for a wake still stands, the bell has been rung or is about to be.
    eventfd_t rings = 0;
    if (!asleep_.exchange(true)) ++rings_due_;
    if (rings_due_ > 1 && ::eventfd_read(bell_.get(), &rings) == 0) rings_due_ -= rings;
    return newest_ == nullptr && asleep_;
  }
  int descriptor() const { return bell_.get(); }

 private:
  std::atomic<Chore*> newest_ = nullptr;
  std::atomic<bool> asleep_ = false;
  std::uint64_t rings_due_ = 0;
  Fd bell_ = require(Fd::of_call(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), "make an eventfd");
};

class MoverThreads final : public Movers {
 public:
  MoverThreads(std::size_t count, Duration spin) : threads_(count) {
    for (Thread& thread : threads_) {
      thread.handle = std::thread([this, &thread, spin] { serve(thread, spin); });
    }
  }

  std::size_t count() const override { return threads_.size(); }
  void post(Mover mover, Chore& chore) override {
    ++unfinished_;
    at(mover).chores.push(chore);
  }
  void call(Mover mover, const std::function<void()>& action) override {
    Call call(action);
    std::future<void> outcome = call.task.get_future();
    at(mover).chores.push(call);
    at(mover).chores.wake();
    outcome.get();
  }
  void report(Chore& chore) override { reports_.push(chore); }
  void tend(Mover mover, Sockets* sockets) override { at(mover).sockets = sockets; }

  void poll() override {
    if (!busy()) return;
    reports_.take_each([&](Chore& chore) { --unfinished_, chore.finish(); });
    wake_all();
  }
  bool busy() const override { return unfinished_ > 0; }
  bool prepare_to_sleep() override { return wake_all(), reports_.prepare_to_sleep(); }
  int descriptor() const override { return reports_.descriptor(); }

 private:
  struct Call final : Chore {
    explicit Call(const std::function<void()>& action) : task(action) {}
    // The caller may return, and this end, as soon as the task has run.
    bool run() override { return std::exchange(task, {})(), false; }
    void finish() override {}

    std::packaged_task<void()> task;
  };
  struct Thread {
    Thread() = default;
    Thread(Thread&&) = delete;
    ~Thread() {
      if (!handle.joinable()) return;
      Call stop([this] { stopping = true; });
      chores.push(stop);
      chores.wake();
      handle.join();
    }

    ChoreQueue chores;
    Sockets* sockets = nullptr;
    bool stopping = false;
    std::thread handle;
  };

  Thread& at(Mover mover) { return threads_[static_cast<std::size_t>(mover) - 1]; }
  void wake_all() {
    for (Thread& thread : threads_) thread.chores.wake();
  }

  void serve(Thread& thread, Duration spin) {
    ::pthread_setname_np(::pthread_self(), "far-mover");
    transport::Spinner spinner(spin, transport::Spinner::Role::node);
    transport::Precedence precedence;
    while (!thread.stopping) {
      bool worked = thread.chores.take_each([&](Chore& chore) {
        if (chore.run()) report(chore);
      });
      Sockets* sockets = thread.sockets;
      worked = (sockets != nullptr && sockets->poll()) || worked;
      reports_.wake();
      const Instant now = Clock::now();
      precedence.follow(spinner.is_resting(now), now);
      if (worked) {
        spinner.worked(now);
      } else if (!spinner.spin(now) && (sockets == nullptr || sockets->prepare_to_sleep()) &&
                 thread.chores.prepare_to_sleep()) {
        const int descriptor = sockets == nullptr ? -1 : sockets->descriptor();
        sleep_on(std::array{thread.chores.descriptor(), descriptor}, Instant::max());
      }
    }
  }

  ChoreQueue reports_;
  std::size_t unfinished_ = 0;
  std::deque<Thread> threads_;
};

}  // namespace

std::unique_ptr<Movers> start_movers(std::size_t count, Duration spin) {
  return std::make_unique<MoverThreads>(count, spin);
}

}  // namespace far::store
