#pragma once

#include "client/pager/fetch/fetcher.h"

namespace far {

/// Decides what each fault brings in, and when the budget lets it.
class Faults {
 public:
  Faults(Fetcher& fetcher, Residency& residency, const SlotBudget& slots, const Instant& now)
      : fetcher_(fetcher), residency_(residency), slots_(slots), now_(now) {}

  void add(Process& process, PageNumber page, std::uint32_t thread) const;
  /// Call only when the fence allows. Returns whether any has stopped waiting here.
  bool serve(Process& process);
  static bool has_work(const Process& process);

 private:
  /// Returns false if the fault has to wait.
  bool serve(Process& process, const Fault& fault);
  bool serve_miss(Process& process, const Fault& fault);
  bool admit(Process& process, const Fault& fault, Share& share, Pages size) const;

  Fetcher& fetcher_;
  Residency& residency_;
  const SlotBudget& slots_;
  const Instant& now_;
};

}  // namespace far
