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
};

/// Puts pages that have arrived into their process, which wakes the threads that wait for them.
class Installer final : public HugePageSource {
 public:
  Installer(Transfers& transfers, Residency& residency, const SlotBudget& slots, const Instant& now)
      : transfers_(transfers), residency_(residency), slots_(slots), now_(now) {}

  /// Takes over a transfer whose buffer is ready.
  void add(TransferId id);
  /// Copies in what has arrived, as long as the fence allows. Returns whether it finished any.
  bool install(Process& process);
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
  bool copy_in(Transfer& transfer);
  void advance(Transfer& transfer, Pages pages, bool landed);
  void finish(TransferId id);

  Transfers& transfers_;
  Residency& residency_;
  const SlotBudget& slots_;
  const Instant& now_;
  MissRhythm rhythm_;
};

}  // namespace far
