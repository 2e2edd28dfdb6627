#pragma once

#include "client/pager/context.h"

namespace far {

/// Finds the pages that are present although the pager did not put them there: those from before
/// the attach, a fork or a restart, and the survivors of a raw MADV_FREE.
class Survey {
 public:
  explicit Survey(Context& context) : context_(context) {}

  /// Moves unknown pages towards the point where they may be looked at.
  void settle(Process& process) const;

  // As for Eviction.
  bool prepare(Process& process) const;
  bool commit(Process& process);
  static void abandon(Process& process);

 private:
  void adopt_present(Process& process, PageRange range, std::span<const std::byte> presence);

  Context& context_;
};

}  // namespace far
