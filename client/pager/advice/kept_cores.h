#pragma once

#include <future>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "client/pager/evict/evictor_link.h"
#include "client/pager/fetch/transfers.h"

namespace far {

/// What `far core` is told of one process.
struct CoreFacts {
  static CoreFacts of(const Process& process);

  std::uint32_t id = 0;
  std::uint32_t user = 0;
  Pod pod = Pod::host;
  std::uint32_t job = 0;
  std::uint32_t pid = 0;
  /// Both are users' text.
  std::string command;
  std::string directory;
  PageNumber mark_page;
  Pages size;
  bool running = false;
  Instant kept_until;
  shim::LastMove last_move;
};

/// Whether a page was in the process, as far as the pager knew.
enum class Presence : std::uint8_t { missing, unknown, present };

/// The pages of one chunk that the nodes, or the evictor's outbox, had a copy of.
struct CoreChunk {
  struct Page {
    PageNumber number;
    Presence presence;
  };

  std::vector<Page> pages;
  std::string bytes;
  /// Those that no node could give. They are not in `pages`.
  Pages lost;
  /// Where to read on; nothing after the last chunk.
  std::optional<PageNumber> next;
};

/// Keeps the far pages that a core file lacks, for a while. They count against their user, give way
/// to running jobs when the nodes are full, and do not outlast the daemon.
class KeptCores {
 public:
  /// Pages are kept for `time`.
  KeptCores(PageStore& store, Transfers& transfers, const Residency& residency, Duration time,
            const Instant& now)
      : store_(store), transfers_(transfers), residency_(residency), time_(time), now_(now) {}

  /// Keeps the pages of a process that has ended, if it dumped core without them.
  void on_exit(Process& process);
  /// Keeps those of a running process as they are now, for a file that a debugger wrote.
  void keep_running(Process& process);

  std::vector<CoreFacts> list() const;
  shim::Cores of_job(const Job& job) const;
  bool empty() const { return cores_.empty(); }
  bool is_reading() const { return !readings_.empty(); }
  /// Null unless the mark is right. Pages that are being read stay for a little longer.
  const CoreFacts* open(const shim::CoreMark& mark);
  /// Reads the first chunk at or after `from`. The future throws Error if the pages are let go.
  std::future<CoreChunk> read(const shim::CoreMark& mark, PageNumber from);
  void release(const shim::CoreMark& mark);

  /// Starts fetches, and lets go of what has had its time. Returns when it is next due.
  Instant advance();
  /// Returns false if the fetch is not one of its own.
  bool on_fetched(FetchResult result);
  /// Lets go of the oldest pages that stand in the way of a job whose nodes are full.
  void yield_to(const Job& job);

 private:
  struct Chunk {
    std::array<Slot, kChunkPages.count> slots{};
    std::array<Presence, kChunkPages.count> presence{};
    /// Pages that had left the process, and not yet reached the store.
    CoreChunk unstored;
  };
  struct Core {
    explicit Core(Account& account) : bill(account) {}

    CoreFacts facts;
    shim::CoreMark mark;
    std::map<PageNumber, Chunk> chunks;
    Bill bill;
  };
  struct Reading {
    shim::CoreMark mark;
    std::promise<CoreChunk> promise;
    CoreChunk answer;
    /// Still to be fetched.
    std::vector<CoreChunk::Page> pages;
    std::vector<Slot> slots;
    /// How many are asked for at once. It halves until a lost page is alone.
    std::size_t step = kChunkPages.count;
    std::optional<TransferId> transfer;
  };
  using CoreIterator = std::list<Core>::iterator;

  CoreIterator find(const shim::CoreMark& mark);
  Core& keep(Process& process, Duration time);
  void copy_table(const Process& process, Core& core);
  void let_go(CoreIterator core, std::string_view why);
  /// Returns whether the reading is over.
  bool advance(Reading& reading);

  PageStore& store_;
  Transfers& transfers_;
  const Residency& residency_;
  Duration time_;
  const Instant& now_;
  /// The oldest first.
  std::list<Core> cores_;
  std::list<Reading> readings_;
};

}  // namespace far
