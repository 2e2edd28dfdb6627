#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/digest.h"
#include "base/units.h"
#include "proto/move_lock.h"
#include "proto/shim_cores.h"
#include "proto/shim_hints.h"
#include "proto/shim_lines.h"
#include "proto/shim_messages.h"

/// The memory that one process shares with fard. It has the version of the shim's messages.
/// The program can write all of it at any time, so fard copies a field before it checks it.
namespace far::shim {

/// Who made a mapping. A program may unmap its own by a call that the shim does not see.
enum class Owner : std::uint8_t { program, programs_break, allocator };

/// What a program's thread tells fard about its address space. The thread fills it in, discards
/// the doorbell page, and sleeps until `answered` catches up. The discard raises an event, so a
/// request needs no descriptor and keeps its place among the kernel's events.
struct Request {
  enum class Kind : std::uint32_t {
    /// A new mapping, with no pages yet.
    track = 1,
    /// A mapping that may have pages.
    track_populated,
    /// The mapping that ends where `range` starts has grown. With no range, it is answered once
    /// fard has no doubt about the order of the calls so far.
    extend,
    /// Asks for the first pages of `range` that have a slot. They come in Channel::stored.
    find_stored,
    /// All such pages are present and will stay, so `range` is to be far no longer.
    release,
    /// The evictor is to end. The process is then like a raw fork's child, until another connects.
    dismiss_evictor,
    /// A new mapping that nothing can touch yet, for the next pages of the shared region that
    /// `ticket` names. The outcome comes in Channel::is_mapped.
    map_region,
  };

  Kind kind{};
  std::uint32_t section = 0;
  PageRange range;
  Owner owner = Owner::program;
  std::uint64_t ticket = 0;
};

/// Mappings that the evictor has found, and that are to be heap. They may have changed since.
struct Findings {
  /// The evictor sets this last, and fard clears it when it has dealt with them all.
  std::atomic<std::uint32_t> count;
  std::array<PageRange, 32> ranges;
};

inline constexpr std::size_t kTaskChunks = 2;
inline constexpr std::size_t kTaskPages = kTaskChunks * kChunkPages.count;
inline constexpr std::size_t kTaskBytes = kTaskPages * kPageSize;

/// What became of one page that fard asked to evict.
enum class Outcome : std::uint8_t {
  /// An event was under way.
  untried = 0,
  /// Its bytes are in the outbox.
  moved,
  /// It has left too, but has the digest that it was posted with, and so was not copied.
  unchanged,
  missing,
  /// Pinned, or shared by a fork. The evictor unshares it afterwards.
  busy,
  locked,
  read_only,
};

/// Work for the evictor thread. An event that fard reads meanwhile ends it early, and waits for it.
struct Task {
  enum class State : std::uint32_t { idle = 0, posted, running, done };
  enum class Kind : std::uint32_t {
    /// Evict `runs` to the outbox, packed in order, and make the `installs`. With neither, the
    /// process is idle, so free the memory of these tables and both boxes.
    exchange = 1,
    /// Write a byte to the outbox for each page of `runs`, with the bits below.
    survey,
  };
  static constexpr std::byte kPresent{1};
  /// Not in swap either. Only a process with a LineArea looks for that.
  static constexpr std::byte kSurelyMissing{2};
  /// Fills one whole chunk with a huge page, from the inbox or with zeros.
  struct Install {
    PageNumber first;
    std::uint32_t zeros = 0;
    std::uint32_t pages_done = 0;
  };

  std::atomic<State> state;
  MoveLock lock;
  Kind kind;
  /// Evict whole chunks as huge pages, and keep those for later installs.
  std::uint32_t recycle;
  std::uint32_t run_count;
  std::uint32_t install_count;
  std::array<Install, kTaskChunks> installs;
  std::array<PageRange, kTaskPages> runs;
  /// Of what the nodes hold for each page. Zeros if they hold nothing, or not under `key`.
  std::array<Digest, kTaskPages> digests;
  std::array<Outcome, kTaskPages> outcomes;
  LastMove last_move;
  DigestKey key;
};

/// The resident memory of the process, as the kernel counts it.
struct Footprint {
  std::atomic<std::uint64_t> resident_bytes;
  std::atomic<std::uint64_t> peak_resident_bytes;
  std::atomic<std::uint64_t> anonymous_bytes;
  std::atomic<std::uint64_t> shared_bytes;
  std::atomic<std::uint64_t> file_bytes;
  std::atomic<std::uint64_t> locked_bytes;
  std::atomic<std::uint64_t> pinned_bytes;
};

/// The latest CgroupUse of the process.
struct CgroupReport {
  enum class State : std::uint32_t { blank = 0, fresh, read };

  std::atomic<State> state;
  /// Set by fard: the job has a budget of its own.
  std::atomic<std::uint32_t> unwanted;
  std::atomic<std::uint64_t> id;
  std::atomic<std::uint64_t> limit_bytes;
  std::atomic<std::uint64_t> anonymous_bytes;
  std::atomic<std::uint64_t> other_bytes;
};

struct Channel {
  // Set by the shim before it first nudges.
  std::atomic<std::uint32_t> evictor_thread;
  std::atomic<std::uint32_t> has_huge_pages;
  std::atomic<std::uint32_t> declines_runahead;

  Request request;
  std::atomic<std::uint32_t> asked;
  /// A futex.
  std::atomic<std::uint32_t> answered;
  PageRange stored;
  std::atomic<std::uint32_t> is_mapped;
  /// Set by fard before it hangs up on an evictor that is to end.
  std::atomic<std::uint32_t> dismissed;

  Findings findings;
  /// The pages of this process that fard takes to be local.
  std::atomic<std::uint64_t> known_pages;

  /// The pages of the shim's latest MADV_DONTNEED, which is known to leave no survivors.
  std::atomic<std::uint64_t> discard_first;
  std::atomic<std::uint64_t> discard_end;
  /// The shim echoes this once every discard that fard had heard of has finished.
  std::atomic<std::uint32_t> settle_asked;
  std::atomic<std::uint32_t> settled;

  /// The job is near its budget, so free memory is worth giving back at once.
  std::atomic<std::uint32_t> paging;
  /// Kept here for the next fard, so that it can tell if its state directory is out of date.
  std::atomic<std::uint64_t> age_of_tables;
  std::atomic<std::uint64_t> age_of_patches;
  /// Cached lines show every event that fard has read. A call returns as soon as its event is read,
  /// so fard clears this first.
  std::atomic<std::uint32_t> lines_are_current;
  /// Events keep interrupting fard's work. The shim pauses briefly before it raises another.
  std::atomic<std::uint32_t> congested;
  Footprint footprint;
  CgroupReport cgroup;
  RoomReport room;
  CrashNote crash;

  /// What this process's caches of short lines take.
  std::atomic<std::uint64_t> own_line_cache_bytes;
  Figures job_figures;
  std::array<Figures, kMostSections> section_figures;
  HintRing hints;

  Task task;
  /// Nothing touches it but a core dump, so it exists only once there has been one.
  alignas(kPageSize) std::array<std::byte, kPageSize> dump_tripwire;
  std::array<std::byte, kTaskBytes> outbox;
  std::array<std::byte, kTaskBytes> inbox;
};

/// Where the file of a Channel has its LineArea, if it goes on.
inline constexpr std::size_t kLineAreaOffset = in_whole_chunks(sizeof(Channel));

constexpr Bytes channel_file_size(Bytes line_area) {
  return line_area == Bytes{} ? Bytes{sizeof(Channel)} : Bytes{kLineAreaOffset} + line_area;
}

}  // namespace far::shim
