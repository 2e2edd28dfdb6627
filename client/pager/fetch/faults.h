#pragma once

#include "client/pager/fetch/fetcher.h"

namespace far {

class MissListener {
 public:
  virtual ~MissListener() = default;
  /// The fetch has just been started. A prefetcher has acted on one that `is_in_stream`.
  virtual void on_miss(Process& process, const Fault& fault, bool is_in_stream) = 0;
};

/// The longest run of `range` around `page` whose other entries satisfy `wanted`.
template <typename Wanted>
PageRange run_around(Process& process, PageRange range, PageNumber page, Wanted wanted) {
  const std::span<PageEntry> entries = process.pages.entries(range);
  std::size_t first = (page - range.first).count;
  std::size_t end = first + 1;
  while (first > 0 && wanted(entries[first - 1])) --first;
  while (end < entries.size() && wanted(entries[end])) ++end;
  return {range.first + Pages{first}, range.first + Pages{end}};
}

/// Decides what each fault brings in, and when the budget lets it.
class Faults {
 public:
  Faults(Fetcher& fetcher, Residency& residency, const SlotBudget& slots, MissListener& listener,
         const Instant& now)
      : fetcher_(fetcher), residency_(residency), slots_(slots), listener_(listener), now_(now) {}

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
  MissListener& listener_;
  const Instant& now_;
};

}  // namespace far
