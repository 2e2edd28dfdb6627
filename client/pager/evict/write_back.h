#pragma once

#include "client/pager/evict/residency.h"

namespace far {

/// Takes in the pages that an evictor has moved out: drops those that are zero or unchanged, gives
/// the rest to the store, and enters their new slots. The evictor finds most of the unchanged ones
/// itself and keeps no copy, so a page must keep its slot for as long as it is in a task.
class WriteBack {
 public:
  WriteBack(PageStore& store, Residency& residency, const Instant& now)
      : store_(store), residency_(residency), now_(now) {}

  /// Tells the evictor what the nodes hold of the `runs` that are about to be posted.
  void prepare(Process& process, std::span<const PageRange> runs);
  /// `runs` are those of the finished task in the process's Channel, with so many `pages` in all.
  /// The store must have room for them.
  void commit(Process& process, std::span<const PageRange> runs, Pages pages);

 private:
  void sort_out(Process& process, PageRange run, std::size_t position);
  void store_changed(Process& process);
  bool has_changed(Slot slot, const Digest& judged_by, const std::byte* content);

  PageStore& store_;
  Residency& residency_;
  const Instant& now_;
  std::array<shim::Outcome, shim::kTaskPages> outcomes_{};
  struct Changed {
    PageNumber page;
    const std::byte* content;
    /// Its short line, and who may read it.
    std::pair<Bytes, Audience> form;
  };
  std::vector<Changed> changed_;
  std::vector<const std::byte*> contents_;
  std::vector<Slot> slots_;
};

}  // namespace far
