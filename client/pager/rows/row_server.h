#pragma once

#include <list>

#include "client/pager/rows/merger.h"
#include "client/pager/rows/row_request.h"

namespace far {

/// Serves the batches of far_gather, far_scatter and far_prefetch_batch, for pages that are away.
/// Whatever it cannot serve at once or in one read, it refuses. The program then makes a plain
/// access, and the fault does the waiting and the repairs.
class RowServer {
 public:
  RowServer(PatchedStore& store, Merger& merger, Scheduler& scheduler, Transfers& transfers,
            const Instant& now)
      : store_(store),
        merger_(merger),
        scheduler_(scheduler),
        transfers_(transfers),
        now_(now),
        flights_(transfers.all().size()) {}

  struct Outcome {
    bool progressed = false;
    bool has_scattered = false;
  };
  /// Call only when the fence allows.
  Outcome serve(Process& process);
  /// Returns false if the fetch is not one of its own.
  bool on_fetched(FetchResult result);
  static bool has_work(const Process& process);
  /// Whether a thread of it has just waited for rows, and so is likely to again. One that
  /// prefetches and goes on computing has a better use for the core than polling.
  bool is_awaited(const Process& process) const;
  /// Has the next box bring a nudge. Returns false if one has come already.
  static bool stop_watching(Process& process);
  /// Looks at every box that an earlier daemon may have left.
  static void inherit(Process& process);
  /// The process has ended.
  void forget(const Process& process);

 private:
  using Piece = RowRequest::Piece;
  using PieceState = Piece::State;
  using RequestKind = RowRequest::Kind;
  /// One process's.
  struct Requests {
    std::list<RowRequest> list;
    /// A bit for each box that is in the list.
    std::uint64_t taken = 0;
    std::uint64_t landings = 0;
    std::optional<Instant> watched_since;
    Instant last_awaited;
  };

  /// The lines of one request that are on their way, all of one section.
  struct Flight {
    bool is_used = false;
    /// Null once its process has ended.
    Process* process = nullptr;
    RowRequest* request = nullptr;
    std::uint8_t section = 0;
    std::size_t capacity = 0;
    std::vector<LineRead> lines;
    /// Each line's pieces are adjacent in the request.
    struct Wanted {
      std::uint16_t first_piece;
      std::uint16_t pieces;
      std::uint64_t frame = shim::LineSets::kNoFrame;
    };
    std::vector<Wanted> wanted;
  };

  /// Whether it looks for boxes with no nudge.
  static bool is_watching(const Process& process);
  void take_boxes(Process& process, Requests& requests) const;
  void finish(Process& process, const RowRequest& request) const;
  /// Looks up a whole batch first, so that the CPU waits for its entries together.
  void find_entries(const Process& process, std::size_t count, auto address_of) {
    entries_.resize(count);
    for (std::size_t index = 0; index < count; ++index) {
      entries_[index] = process.pages.find(PageNumber::containing(address_of(index)));
    }
    for (const PageEntry* entry : entries_)
      store_.touch_alias(entry != nullptr ? Slot{entry->slot} : Slot::none);
  }
  static void touch_sets(Process& process, std::span<const Piece> pieces);
  /// Of that batch. Null unless its page is away.
  PageEntry* away_entry(std::size_t index) const;

  // In scatters.cpp.
  /// Returns false if it has to wait for merges.
  bool scatter(Process& process, RowRequest& request);
  /// So many pieces from `index` on, as one patch.
  bool write(Process& process, const RowRequest& request, std::size_t index, std::size_t count,
             RegionTraits traits);

  // In gathers.cpp.
  /// Serves what is cached, and fetches the rest if it `may_fetch`.
  void gather(Process& process, RowRequest& request, bool may_fetch);
  std::optional<TransferId> prepare_flight(Process& process, RowRequest& request,
                                           std::uint8_t section, std::size_t most_lines);
  void launch(TransferId id);
  void land(Flight& flight);
  /// Gives a line to its pieces. Returns whether it is good for the cache too.
  bool deliver(const Flight& flight, std::size_t index, PageEntry* entry);

  PatchedStore& store_;
  Merger& merger_;
  Scheduler& scheduler_;
  Transfers& transfers_;
  const Instant& now_;
  /// For each transfer.
  std::vector<Flight> flights_;
  std::vector<PageEntry*> entries_;
};

}  // namespace far
