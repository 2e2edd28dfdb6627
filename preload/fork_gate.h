#pragma once

#include "base/userfault.h"
#include "preload/connection.h"

namespace far::shim {

/// Keeps every fork of this process, raw ones too, inside the kernel until fard has checked the
/// child. A fork waits for the event of each userfaultfd in turn, in the order of their lowest
/// mappings. This one covers a single page, above one of the heap's, and the evictor reads it.
class ForkGate {
 public:
  /// Returns false if fard went away meanwhile. Any other failure leaves forks unguarded.
  bool set_up(PageNumber page, const Fd& device, Connection& connection);
  /// What becomes readable when a fork arrives; -1 while one is being dealt with.
  int descriptor() const { return asking_ ? -1 : gate_.fd().get(); }
  /// fard needs a nudge after this.
  void ask_about_fork(Channel& channel);
  void let_cleared_fork_pass(const Channel& channel);

 private:
  Userfault gate_;
  bool asking_ = false;
};

}  // namespace far::shim
