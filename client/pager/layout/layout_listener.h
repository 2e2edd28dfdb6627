#pragma once

#include "client/pager/layout/process.h"

namespace far {

/// What the rooms that fetch, evict and advise must hear of a process's layout. Nothing that they
/// do in answer changes what a page holds.
class LayoutListener {
 public:
  virtual ~LayoutListener() = default;

  virtual void on_fault(Process& process, PageNumber page, std::uint32_t thread) = 0;
  /// An unmap, a remap or a fork has been read, and is about to be applied.
  virtual void before_mappings_change(Process& process) = 0;
  /// No page of `range` is local any more, and none may go on arriving.
  virtual void on_vacated(Process& process, PageRange range) = 0;
  /// The pages of `range`, which lies in one chunk, have been moved there.
  virtual void on_present(Process& process, PageRange range) = 0;
};

}  // namespace far
