#pragma once

#include "client/pager/installer.h"

namespace far {

/// Keeps a process's tables in step with its mappings. Each call can be repeated if a kill
/// interrupted it.
///
/// Two threads' events can arrive in the wrong order: an address is reused before the unmap or
/// remap that freed it is reported. A mapping that seems to be overrun is therefore only displaced,
/// and later events apply to it first, until the kernel has no event under way.
class Layout {
 public:
  Layout(Context& context, Installer& installer) : context_(context), installer_(installer) {}

  void on_remove(Process& process, PageRange range);
  void on_unmap(Process& process, PageRange range);
  void on_remap(Process& process, PageRange source, PageNumber target);
  /// Returns false if the request has to wait.
  bool on_request(Process& process, const shim::Request& request);
  /// Gives a forked child all of its parent's regions and remote pages, for ChildCheck to cut down.
  void copy_to_child(const Process& parent, Process& child);

  /// Makes the missing pages of `range` read as zeros.
  void discard(Process& process, PageRange range);
  /// Makes them raise SIGBUS, since nothing tells what they hold.
  void give_up_on(Process& process, PageRange range);
  void give_up_on(Process& process);

  void drop_displaced(Process& process);
  void drop_all(Process& process);

 private:
  void erase(Process& process, PageRange range);
  void move(Process& process, PageRange source, PageNumber target);
  void displace(Process& process, PageRange range);
  void track(Process& process, const shim::Request& request);

  Context& context_;
  Installer& installer_;
};

/// A raw mremap that grows a mapping raises no event for the new part. This gives `page`, which has
/// no region, one if it is registered. Fails with EAGAIN or ENOENT, as check_registered() does.
Status track_growth(Process& process, PageNumber page);

/// Where displaced mappings are kept: above every real address.
inline constexpr Pages kDisplacement{kUserSpace.end.index};
inline constexpr PageRange kDisplacedSpace{kUserSpace.end, kUserSpace.end + kDisplacement};

}  // namespace far
