#pragma once

#include <optional>

#include "client/pager/context.h"

namespace far {

/// Takes transfers from their start to the moment that their pages are in the process.
class Installer {
 public:
  explicit Installer(Context& context) : context_(context) {}

  /// Starts to bring in `range`, whose pages are absent and in one chunk. Fails for lack of a
  /// buffer or a turn, and while an earlier daemon's task is open. The caller has checked the
  /// budget, and calls dispatch() once it has set the details.
  std::optional<TransferId> start(Process& process, PageRange range, std::uint8_t section,
                                  Urgency urgency);
  void dispatch(TransferId id);
  void on_fetched(FetchResult result);
  /// Lets a held transfer go in.
  void release(TransferId id);
  /// Releases those that have been held so long that their stream must have stopped.
  void release_stale();

  /// Copies in what has arrived, until an event interrupts.
  void install_arrived(Process& process);
  /// The evictor has moved `pages` of it in. Any rest is copied instead.
  void on_moved_in(TransferId id, Pages pages);

  /// Drops a transfer, and has any thread that waits for it fault again.
  void cancel(TransferId id);
  void cancel(Process& process, PageRange range);

 private:
  void arrive(TransferId id);
  void spread_fetched_pages(Transfer& transfer);
  void on_lost(TransferId id);
  bool poison(TransferId id);
  bool copy_in(TransferId id);
  void on_found_present(Process& process, PageNumber page);
  void advance(Transfer& transfer, Pages pages, bool landed);
  void finish(TransferId id);

  Context& context_;
  std::array<Slot, kChunkPages.count> slots_{};
};

}  // namespace far
