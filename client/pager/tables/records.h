#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <filesystem>

#include "base/userfault.h"
#include "client/pager/tables/change_log.h"
#include "client/pager/tables/record_file.h"
#include "client/store/page_store.h"
#include "policies/pod.h"
#include "proto/shim_health.h"

/// What the pager keeps in its state directory. One rule makes it enough for a restart: a page that
/// is missing from a process has the content of its entry's slot, or zeros if it has none.
namespace far {

/// Small, and never zero.
using ProcessId = std::uint32_t;

struct ChunkRecord {
  /// In `used_by`, for one that never changes, and that LinkRecords name.
  static constexpr ProcessId kShared = UINT32_MAX;

  ProcessId used_by;
  PageNumber first;
  std::array<Slot, kChunkPages.count> slots;
};

/// Gives a process a shared chunk, unless it has one of its own at that address.
struct LinkRecord {
  ProcessId used_by;
  std::uint32_t chunk;
};

/// How the program says that it reads a region.
enum class Pattern : std::uint8_t { unknown, sequential, random };

struct RegionTraits {
  std::uint8_t section = 0;
  /// What its missing pages hold depends on the order of two calls that raced, so they raise
  /// SIGBUS. Its local pages stay.
  bool undecidable = false;
  /// By far_pin.
  bool kept_local = false;
  Pattern pattern = Pattern::unknown;
  /// The shim's allocator made it, so the shim sees every call that unmaps it.
  bool is_allocators = false;

  bool operator==(const RegionTraits&) const = default;
};

struct Region {
  PageRange range;
  RegionTraits traits;
};

/// As one word, which a kill cannot leave half written.
inline std::uint64_t pack(RegionTraits traits) {
  std::uint64_t word = 0;
  static_assert(sizeof traits <= sizeof word &&
                std::has_unique_object_representations_v<RegionTraits>);
  std::memcpy(&word, &traits, sizeof traits);
  return word;
}

struct RegionRecord {
  ProcessId used_by;
  std::uint64_t traits;
  PageRange range;

  Region region() const {
    Region region{.range = range};
    std::memcpy(static_cast<void*>(&region.traits), &traits, sizeof region.traits);
    return region;
  }
};

struct ProcessRecord {
  /// The number of the job's record, and the id in it.
  std::uint32_t job;
  std::uint32_t job_id;
  /// Its shim holds its userfaultfd and a Channel.
  bool has_channel;
  /// The remap that is first in the journal has cleared its target.
  bool remap_prepared;
  /// All of its memory is as RegionTraits::undecidable says.
  bool undecidable;
  bool has_undecidable_regions;
  /// It is undecidable because its copy, or an ancestor's, did not outlive a daemon.
  bool tables_lost;
  /// A parked mapping is being changed, which a replay could neither repeat nor finish.
  bool torn;
  /// Some region of it may be kept local.
  bool has_kept_local;
  /// It is a fork's child, whose regions have yet to be compared with the kernel's mappings.
  bool unchecked;
  /// The check has yet to learn its parent's fork advice, and which calls raced the fork.
  bool awaits_parent;
  /// Its evictor holds its userfaultfd and its gate.
  bool has_own_gate;
  /// A mapping keeps its holder open, and not only an evictor.
  bool holder_is_mapped;
  /// Its Channel may hold a task, which comes before the events in its journal.
  bool has_task;
  /// Its witnesses from this number on are clear, in it and in every fork that has yet to be
  /// checked.
  std::uint8_t witnesses_used;
  /// For the pages that it writes. Its evictor knows it, unless it is the secret one.
  KeyId key;
  std::uint64_t identity;
  std::uint64_t channel_identity;
  /// In the file of its Channel.
  Bytes line_area_size;
  std::uint64_t gate_identity;
  /// Of the FileHolder that its children go into.
  std::uint64_t holder_identity;
  /// Zero once it has passed its parent's gate.
  std::uint64_t parent_identity;
  shim::Token token;
  PageNumber identity_page;
  ChangeLog changes;
};

/// The messages that have been read from the kernel, and not yet applied. Those of the heap come
/// first, and then one of the fork gate.
inline constexpr std::size_t kGateIndex = 128;
using Journal = std::array<UserfaultMessage, kGateIndex + 1>;

/// The head of a process's copy; see Mirror.
struct SavedProcess {
  /// The part of the journal that the kernel may be writing to.
  struct alignas(4) Window {
    std::uint16_t first;
    std::uint16_t size;

    bool contains(std::size_t index) const { return index - first < size; }
  };

  ProcessId used_by;
  /// Which of `records` holds. The other is where the next change is prepared.
  std::uint32_t current;
  Window window;
  std::uint64_t sum;
  std::uint64_t next_sum;
  std::uint64_t age;
  std::array<ProcessRecord, 2> records;
  Journal journal;

  const ProcessRecord& record() const { return records[current % records.size()]; }
};

/// What it takes to find a process and stop it, if its copy is lost. Each has one, by its id.
struct StubRecord {
  /// The job's record number plus one.
  std::uint32_t used_by;
  std::uint8_t lacks_room;
  std::uint8_t has_channel;
  std::uint64_t identity;
  std::uint64_t gate_identity;
  std::uint64_t holder_identity;
  shim::Token token;
  PageNumber identity_page;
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
    Pages runahead_pages;
    std::uint64_t runahead_runs;
    Duration runahead_time;
    Bytes line_fetched;
    Bytes line_prefetched;
    std::uint64_t line_batches;
    Pages merged;
    Pages offloaded;
    std::uint64_t offload_failures;
  };

  Pages peak;
  Pages lost;
  std::uint64_t processes_ended;
  std::array<OfSection, shim::kMostSections> sections;
};

struct JobRecord {
  /// One while in use.
  std::uint32_t used_by;
  std::uint32_t user;
  Pod pod;
  /// Its budget is automatic, so it follows its cgroup's limit or shares the host's.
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
  /// Of the first process that wanted any.
  shim::WantedLines wanted_lines;
};

struct Tables {
  static constexpr std::size_t kMostJobs = 4096;
  static constexpr std::size_t kMostProcesses = 16384;
  static constexpr std::size_t kMostRegions = 1U << 24U;
  static constexpr std::size_t kMostChunks = 1U << 23U;

  /// An empty `directory` keeps them in memory, for tests.
  explicit Tables(const std::filesystem::path& directory)
      : jobs(file(directory, "jobs"), kMostJobs),
        processes(file(directory, "processes"), kMostProcesses, jobs.size() > 0),
        regions(file(directory, "regions"), kMostRegions, jobs.size() > 0),
        chunks(file(directory, "pages"), kMostChunks, jobs.size() > 0),
        links(file(directory, "chunk-links"), kMostChunks, jobs.size() > 0),
        stubs(file(directory, "stubs"), kMostProcesses, jobs.size() > 0),
        patches(file(directory, "patches")) {
    require(stubs.reserve_all(), "make room for state in " + directory.string());
  }

  RecordFile<JobRecord> jobs;
  RecordFile<SavedProcess> processes;
  RecordFile<RegionRecord> regions;
  RecordFile<ChunkRecord> chunks;
  RecordFile<LinkRecord> links;
  RecordFile<StubRecord> stubs;
  /// Where the PatchLog is.
  std::filesystem::path patches;

 private:
  static std::filesystem::path file(const std::filesystem::path& directory, const char* name) {
    return directory.empty() ? directory : directory / name;
  }
};

/// Every address that a program can have.
inline constexpr PageRange kUserSpace{PageNumber{1}, PageNumber{1ULL << 44U}};
/// Where parked mappings are kept, above every real address; see Mappings.
inline constexpr Pages kParkingOffset{kUserSpace.end.index};
inline constexpr PageRange kParkedSpace{kUserSpace.end, kUserSpace.end + kParkingOffset};

constexpr PageRange parked(PageRange range) {
  return {range.first + kParkingOffset, range.end + kParkingOffset};
}

}  // namespace far
