#pragma once

#include "client/pager/layout/layout_listener.h"

namespace far {

/// Keeps a process's tables in step with its mappings. Each call can be repeated if a kill
/// interrupted it.
///
/// Two threads' events can arrive in the wrong order: an address is reused before the unmap or
/// remap that freed it is reported. A mapping that seems to be overrun is therefore only parked at
/// another address, and later events apply to it first, until the kernel has no event under way.
class Mappings {
 public:
  Mappings(LayoutListener& listener, const Instant& now) : listener_(listener), now_(now) {}

  void on_remove(Process& process, PageRange range);
  void on_unmap(Process& process, PageRange range);
  void on_remap(Process& process, PageRange source, PageNumber target);
  /// Returns false if the request has to wait.
  bool on_request(Process& process, const shim::Request& request);
  /// Makes heap of a mapping that the evictor found. Returns false if it has to wait.
  bool on_found(Process& process, PageRange range);
  /// A raw mremap that grows a mapping raises no event for the new part. This gives `page`, which
  /// has no region, one if it is registered. Fails as check_registered() does.
  static Status track_growth(Process& process, PageNumber page);

  /// Makes the missing pages of `range` read as zeros.
  void discard(Process& process, PageRange range);
  /// Makes them raise SIGBUS, since nothing tells what they hold.
  void give_up_on(Process& process, PageRange range);
  void give_up_on(Process& process);

  void drop_parked(Process& process);
  void drop_all(Process& process);

 private:
  void erase(Process& process, PageRange range);
  void move(Process& process, PageRange source, PageNumber target);
  void park(Process& process, PageRange range);
  void track(Process& process, const shim::Request& request);
  bool map_region(Process& process, const shim::Request& request, PageRange range);
  bool adopt(Process& process, PageRange range);
  bool release(Process& process, PageRange range);
  /// `object` is the section that the shim named, which in a profiled job is no real one.
  void add_region(Process& process, PageRange range, RegionTraits traits, std::uint32_t object);

  LayoutListener& listener_;
  const Instant& now_;
};

}  // namespace far
