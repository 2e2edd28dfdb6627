#pragma once

#include "client/pager/layout/process.h"
#include "client/pager/lines/short_line_cache.h"

namespace far {

/// The pages of one process that may be read and written by short lines, and its caches of those.
///
/// Such a page is *away*: it has a slot, and is known to be missing, which is more than a belief.
/// It must cease to be so before it comes back or loses its slot.
class AwayPages {
 public:
  /// What a new process of this job is to share with fard. Nothing, if it has no short lines.
  static Bytes area_size_for(const Job& job);
  /// Null unless the process has a LineArea. The first call empties what an earlier daemon cached.
  static AwayPages* of(Process& process) {
    return process.job.has_short_lines() ? open(process) : nullptr;
  }

  explicit AwayPages(Process& process);

  shim::LineArea& area() const { return area_; }
  /// Null for a section with no short lines.
  ShortLineCache* cache(std::size_t section) { return caches_[section].get(); }

  /// The evictor has found these missing, and nothing has put them in since.
  void add(PageRange missing);
  void remove(PageRange range);
  /// The same, for pages of that section that are about to come in.
  void on_coming(PageRange range, std::size_t section);

 private:
  static AwayPages* open(Process& process);

  Process& process_;
  shim::LineArea& area_;
  std::vector<std::unique_ptr<ShortLineCache>> caches_;
};

}  // namespace far
