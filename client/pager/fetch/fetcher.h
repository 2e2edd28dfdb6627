#pragma once

#include "client/pager/fetch/installer.h"

namespace far {

struct Fault {
  PageNumber page;
  std::uint32_t thread = 0;
  Instant since;
};

/// Starts transfers, and sees them through the store until the Installer can take them.
class Fetcher {
 public:
  Fetcher(PageStore& store, Scheduler& scheduler, Transfers& transfers, Installer& installer,
          const Instant& now)
      : store_(store),
        scheduler_(scheduler),
        transfers_(transfers),
        installer_(installer),
        now_(now) {}

  // These start to bring in `range`, whose pages are absent and in one chunk. The caller has
  // checked the budget. They fail for lack of a buffer or a turn, and when the fence is closed.
  /// Returns whether any page comes from a node. A prefetcher may have `foreseen` the fault.
  std::optional<bool> fetch(Process& process, PageRange range, std::uint8_t section,
                            const Fault& fault, bool foreseen);
  /// A `marker` is held back, so that the program's first use of it shows.
  bool prefetch(Process& process, PageRange range, std::uint8_t section, bool marker);
  /// For a miss that is yet to come, and that the cache is to take as one. Returns how many pages
  /// come from a node.
  std::optional<Pages> fetch_foreseen(Process& process, PageRange range, std::uint8_t section);
  /// For pages that have no slot.
  bool fill(Process& process, PageRange range, std::uint8_t section);
  bool has_plenty_of_buffers(Pages size) const { return transfers_.has_plenty(size); }

  /// Has a thread wait for a transfer that is under way.
  const Transfer& join(TransferId id, const Fault& fault);
  /// Has an incoming page go in without waking its one waiter, which is then the caller's to wake.
  /// Another fault on it undoes that, and so does a call with false.
  void hold_waiter(const PageEntry& entry, bool holds) {
    transfers_[entry.transfer()].holds_waiter = holds;
  }
  /// Whether it will go in with no fault.
  bool is_on_its_way(const PageEntry& entry) const {
    return entry.incoming() && transfers_[entry.transfer()].state != Transfer::State::held;
  }
  void on_fetched(FetchResult result);
  /// Lets markers go in that have been held so long that their stream must have stopped.
  void release_stale();
  /// The program has gone past `range`, which lies in one chunk.
  void on_passed(Process& process, PageRange range);
  /// Discards the markers that are held back in `range`, which lies in one chunk.
  void drop_markers(Process& process, PageRange range);
  /// Lets all of this share go in. Returns whether any is about to.
  bool release_markers(const Share& share);

 private:
  std::optional<TransferId> start(Process& process, PageRange range, std::uint8_t section,
                                  Urgency urgency);
  /// Fills the buffer of a sampled page from the sampler's copy, if that is what its slot holds.
  bool take_copy(const Transfer& transfer);
  void on_lost(TransferId id);

  PageStore& store_;
  Scheduler& scheduler_;
  Transfers& transfers_;
  Installer& installer_;
  const Instant& now_;
  std::array<Slot, kChunkPages.count> asked_{};
};

}  // namespace far
