#pragma once

#include "client/pager/installer.h"
#include "client/pager/prefetch_queue.h"

namespace far {

/// Decides what each fault brings in, and when the budget lets it.
class FaultServer {
 public:
  FaultServer(Context& context, Installer& installer, PrefetchQueue& prefetches)
      : context_(context), installer_(installer), prefetches_(prefetches) {}

  void serve_waiting(Process& process);

 private:
  /// Returns false if the fault has to wait.
  bool serve(Process& process, const Fault& fault);
  bool serve_miss(Process& process, const Fault& fault);
  static bool reveal_token(Process& process);
  static bool fill_page(Process& process, PageNumber page, const std::byte* content);
  void join(TransferId id, const Fault& fault);
  bool admit(Process& process, const Fault& fault, Share& share, Pages size) const;
  PageRange first_touch_range(Process& process, PageNumber page, const Section& section,
                              PageRange bounds);

  Context& context_;
  Installer& installer_;
  PrefetchQueue& prefetches_;
};

}  // namespace far
