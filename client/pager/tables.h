#pragma once

#include <array>
#include <cstdint>
#include <filesystem>

#include "base/userfault.h"
#include "client/pager/change_log.h"
#include "client/pager/record_file.h"
#include "client/store/page_store.h"
#include "policies/line_cache.h"
#include "proto/shim_health.h"

/// What the pager keeps in its state directory. One rule makes it enough for a restart: a page that
/// is missing from a process has the content of its entry's slot, or zeros if it has none.
namespace far {

/// A process's record number plus one.
using ProcessId = std::uint32_t;
using TransferId = std::uint32_t;

class PageEntry {
 public:
  /// For a local page, an old copy, which saves a write if the page turns out unchanged.
  Slot slot = Slot::none;

  // The rest is only belief, and is forgotten at a restart.
  bool absent() const { return state() == kAbsent; }
  bool local() const { return state() == kLocal; }
  bool incoming() const { return state() == kIncoming; }
  bool used() const { return slot != Slot::none || !absent(); }
  Ghost ghost() const { return absent() ? Ghost{value()} : Ghost::none; }
  LineId line() const { return value(); }
  TransferId transfer() const { return value(); }
  /// A thread that faulted on this local page has already been told to try again.
  bool retried() const { return (belief_ & kRetried) != 0; }

  void set_absent(Ghost ghost) { belief_ = static_cast<std::uint32_t>(ghost) & kValue; }
  void set_local(LineId line) { belief_ = kLocal | line; }
  void set_incoming(TransferId transfer) { belief_ = kIncoming | transfer; }
  void set_retried() { belief_ |= kRetried; }

 private:
  static constexpr std::uint32_t kAbsent = 0;
  static constexpr std::uint32_t kLocal = 1U << 30U;
  static constexpr std::uint32_t kIncoming = 1U << 31U;
  static constexpr std::uint32_t kRetried = 1U << 29U;
  static constexpr std::uint32_t kValue = kRetried - 1;

  std::uint32_t state() const { return belief_ & (kLocal | kIncoming); }
  std::uint32_t value() const { return belief_ & kValue; }

  std::uint32_t belief_ = 0;
};

struct ChunkRecord {
  ProcessId owner;
  /// Not zero if the kernel is believed to keep a table of small pages for it, even an empty one.
  std::uint32_t split;
  PageNumber first;
  std::array<PageEntry, kChunkPages.count> entries;
};

/// How the program says that it reads a region.
enum class Pattern : std::uint8_t { unknown, sequential, random };

struct RegionTraits {
  std::uint8_t section = 0;
  /// What its missing pages hold depends on the order of two calls that raced, so they raise
  /// SIGBUS. Its local pages stay.
  bool undecidable = false;
  /// By far_pin.
  bool pinned = false;
  Pattern pattern = Pattern::unknown;

  bool operator==(const RegionTraits&) const = default;
};

struct RegionRecord {
  ProcessId owner;
  RegionTraits traits;
  PageRange range;
};

struct ProcessRecord {
  /// The job's record number plus one.
  std::uint32_t owner;
  /// A fork has finished copying its parent's tables.
  bool complete;
  /// Its shim holds its userfaultfd and a Channel, which may have a task under way.
  bool has_channel;
  /// The remap that is first in the journal has cleared its target.
  bool remap_prepared;
  /// All of its memory is as RegionTraits::undecidable says.
  bool undecidable;
  bool has_undecidable_regions;
  /// A displaced mapping is being changed, which a replay could neither repeat nor finish.
  bool torn;
  /// Some region of it may be pinned.
  bool has_pins;
  /// It is a fork's child, whose regions have yet to be compared with the kernel's mappings.
  bool unchecked;
  /// The check has yet to learn its parent's fork advice, and which calls raced the fork.
  bool awaits_parent;
  /// Its evictor holds its userfaultfd and its gate.
  bool has_own_gate;
  /// A mapping keeps its holder open, and not only an evictor.
  bool holder_is_mapped;
  std::uint64_t identity;
  std::uint64_t channel_identity;
  std::uint64_t gate_identity;
  /// Of the FileHolder that its children go into.
  std::uint64_t holder_identity;
  /// Zero once it has passed its parent's gate.
  std::uint64_t parent_identity;
  shim::Token token;
  PageNumber identity_page;
  /// The kernel hands each event over once, so it is read straight into here.
  std::array<UserfaultMessage, 128> journal;
  UserfaultMessage gate_event;
  ChangeLog changes;
};

/// What `far run --stats` has counted, as of a moment ago.
struct SavedFigures {
  struct OfSection {
    std::uint64_t faults;
    std::uint64_t remote_faults;
    Pages fetched;
    Pages prefetched;
    Pages written;
    Pages evicted;
    Duration stall;
  };

  Pages peak;
  Pages lost;
  std::uint64_t processes_ended;
  std::array<OfSection, shim::kMostSections> sections;
};

struct JobRecord {
  /// One while in use.
  std::uint32_t owner;
  std::uint32_t user;
  /// Nobody gave it a budget, so it follows its cgroup's limit or shares the host's.
  bool follows;
  /// With the budget that the job was given, whatever its source.
  shim::Hello hello;
  /// Random, so that a command cannot reach a later job by mistake.
  std::uint32_t id;
  bool recalled;
  /// A connection held it open, and may come back after a restart.
  bool held;
  Pages reserved;
  SavedFigures figures;
  /// As the kernel counts it.
  Bytes peak_resident;
  shim::Concerns concerns;
};

struct Tables {
  static constexpr std::size_t kMostJobs = 4096;
  /// Each process can hold a reference to a slot, and the store counts those in 16 bits.
  static constexpr std::size_t kMostProcesses = 16384;
  static constexpr std::size_t kMostRegions = 1U << 24U;
  static constexpr std::size_t kMostChunks = 1U << 23U;

  /// An empty `directory` keeps them in memory, for tests.
  explicit Tables(const std::filesystem::path& directory)
      : jobs(file(directory, "jobs"), kMostJobs),
        processes(file(directory, "processes"), kMostProcesses, jobs.size() > 0),
        regions(file(directory, "regions"), kMostRegions, jobs.size() > 0),
        chunks(file(directory, "pages"), kMostChunks, jobs.size() > 0) {}

  RecordFile<JobRecord> jobs;
  RecordFile<ProcessRecord> processes;
  RecordFile<RegionRecord> regions;
  RecordFile<ChunkRecord> chunks;

 private:
  static std::filesystem::path file(const std::filesystem::path& directory, const char* name) {
    return directory.empty() ? directory : directory / name;
  }
};

/// Every address that a program can have.
inline constexpr PageRange kUserSpace{PageNumber{1}, PageNumber{1ULL << 44U}};

}  // namespace far
