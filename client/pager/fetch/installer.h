#pragma once

#include "client/pager/evict/evictor_link.h"
#include "client/pager/fetch/transfers.h"

namespace far {

/// How soon programs miss again, which says whether the next miss is worth waiting for awake.
struct MissRhythm {
  /// Where a thread was last woken from a miss that no prefetcher foresaw, if no fault has
  /// followed.
  std::optional<ProcessId> woken;
  Instant woken_at;
  /// From the wake before that one to the next fault.
  Duration pause = Duration::max();
  /// How long the last such miss took.
  Duration wait{};
};

/// Puts pages that have arrived into their process, which wakes the threads that wait for them.
class Installer final : public HugePageSource {
 public:
  Installer(Movers& movers, Transfers& transfers, Residency& residency, const SlotBudget& slots,
            const Instant& now);

  /// Takes over a transfer whose buffer is ready.
  void add(TransferId id);
  /// Copies in what has arrived, as long as the fence allows. Returns whether it finished any.
  bool install(Process& process);
  /// Gives the movers their part of it, unless faults or events wait to be read.
  void post_copies(Process& process);
  /// Whether a mover has finished any since the last call.
  bool take_news() { return std::exchange(has_news_, false); }
  /// Whether a mover has one that takes only microseconds.
  bool has_short_copies() const { return short_copies_ > 0; }
  static bool has_work(const Process& process);
  Instant next_deadline(const Process& process) const;

  /// Drops a transfer, and has any thread that waits for it fault again.
  void cancel(TransferId id);
  void cancel(Process& process, PageRange range);

  // For a fault that needs no transfer. These return false if the fence has closed.
  static bool fill(Process& process, PageNumber page, const std::byte* content);
  static bool poison(Process& process, PageNumber page, std::string_view why);

  const MissRhythm& rhythm() const { return rhythm_; }
  void note_fault() {
    if (std::exchange(rhythm_.woken, {})) rhythm_.pause = now_ - rhythm_.woken_at;
  }

  std::size_t load(Process& process) override;
  void unload(Process& process, bool has_run) override;
  void write_off(Process& process) override;

 private:
  /// One call to the kernel, on a mover. Whatever that leaves is the worker's.
  struct Copy final : Movers::Chore {
    Copy(Installer& its_installer, TransferId its_id) : installer(its_installer), id(its_id) {}
    bool run() override { return done = space->copy(range, source, Waiters::wake).done, true; }
    void finish() override { installer.on_copied(id, done); }

    Installer& installer;
    TransferId id;
    AddressSpace* space = nullptr;
    PageRange range;
    const std::byte* source = nullptr;
    Pages done;
  };

  void on_copied(TransferId id, Pages done);
  bool copy_in(Transfer& transfer);
  void advance_copy(Transfer& transfer, Pages pages);
  void advance(Transfer& transfer, Pages pages, bool landed);
  void finish(TransferId id);

  Movers& movers_;
  Transfers& transfers_;
  Residency& residency_;
  const SlotBudget& slots_;
  const Instant& now_;
  MissRhythm rhythm_;
  /// For each transfer.
  std::deque<Copy> copies_;
  std::size_t short_copies_ = 0;
  bool has_news_ = false;
};

}  // namespace far
