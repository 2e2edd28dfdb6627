#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "proto/shim_messages.h"

/// What `far profile` learns from the shim and from fard. It has the version of the shim's
/// messages.
namespace far::shim {

/// The calling contexts of a job's allocations. Every process maps the file that FAR_CONTEXT_TABLE
/// names, and fard never sees it.
struct ContextTable {
  static constexpr std::size_t kMostObjects = 1024;
  /// Class N holds the sizes that take N bits.
  static constexpr std::size_t kSizeClasses = 65;
  using PerClass = std::array<std::atomic<std::uint64_t>, kSizeClasses>;

  /// A context that has allocated enough to get pages of its own.
  struct Object {
    /// Zero while the entry is free.
    std::atomic<std::uint64_t> context;
    PerClass bytes;
    /// From describe_context().
    Text<8192> calls;
    /// If it is no context, but all that far_alloc() puts in the section of this name.
    Text<kLongestName> section;
  };

  Header header{.kind = Kind::context_table};
  std::atomic<std::uint32_t> object_count;
  /// From all contexts.
  PerClass allocations;
  /// What the contexts that are no objects yet have allocated, by their hash.
  std::array<std::atomic<std::uint64_t>, 1U << 16U> pending_bytes;
  std::array<Object, kMostObjects> objects;
};

/// The shim tracks an object's mappings under this section number plus the object's. fard pages
/// them in the default section, and repeats the number in its trace.
inline constexpr std::uint32_t kFirstObjectSection = kMostSections;

/// The shim reports all rows in one page of 16, so the profiler sees how much of those is used.
constexpr bool is_sampled_for_rows(PageNumber page) {
  constexpr std::uint64_t kMix = 0xd6e8feb86659fd93;
  const std::uint64_t mixed = page.index * kMix;
  return (mixed ^ mixed >> 32U) * kMix >> 60U == 0;
}

/// The part of a row that lies in one page.
struct RowPart {
  /// A longer one is reported as this.
  static constexpr std::size_t kLongestRow = kib(64).count;

  std::uint16_t offset = 0;
  std::uint16_t length = 0;
  std::uint32_t row_size = 0;
};

struct RowSample {
  PageNumber page;
  RowPart part;
};

/// One thing that happened to a job's pages.
struct TraceEvent {
  enum class Kind : std::uint8_t {
    /// `value` is the section number that the shim gave.
    mapped = 1,
    /// The mapping below `range` has grown by it.
    extended,
    /// `value` is the first page of the target.
    moved,
    discarded,
    unmapped,
    /// `value` is the child.
    forked,
    // In these three, `value` is the nanoseconds that faults waited; zero only if none did.
    zero_filled,
    fetched,
    prefetched,
    /// `value` is how many of the pages had changed.
    evicted,
    /// `value` is the address of the instruction that missed the page.
    missed_at,
    // far_gather or far_scatter is about to use a row, or far_prefetch_batch has named one. `value`
    // is a RowPart. These two have no time.
    row_used,
    row_expected,
  };

  /// On the monotonic clock.
  std::int64_t nanoseconds = 0;
  PageRange range;
  std::uint64_t value = 0;
  std::uint32_t process = 0;
  Kind kind{};
  std::array<std::uint8_t, 3> padding{};
  /// The process's evictor, by the id that it gives itself; zero if it has none.
  std::uint64_t evictor_thread = 0;
};

/// Follows Welcome. The first one starts a trace, which lasts as long as the connection.
struct AskTrace {
  /// A page to evict, so that its next use shows.
  struct Probe {
    std::uint64_t process = 0;
    PageNumber page;
  };

  Header header{.kind = Kind::ask_trace};
  std::uint64_t probe_count = 0;
  std::array<Probe, 32> probes{};
};

/// Answers AskTrace with the oldest events that have not been sent.
struct Trace {
  Header header{.kind = Kind::trace};
  std::int64_t nanoseconds = 0;
  /// Events that were dropped so far, because they were not asked for in time.
  std::uint64_t lost = 0;
  std::uint64_t count = 0;
  std::array<TraceEvent, 512> events{};
};

static_assert(sizeof(Trace) <= kLongestMessage);

}  // namespace far::shim
