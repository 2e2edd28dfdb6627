#pragma once

#include "client/pager/layout/process.h"

/// Keeps count of the memory of a job that eviction cannot reach.
namespace far {

/// Memory that cannot leave, by cause.
struct StaysLocal {
  Bytes total() const { return shared + file + locked + pinned + read_only; }

  Bytes shared;
  Bytes file;
  Bytes locked;
  Bytes pinned;
  Bytes read_only;
};

/// The memory of one process that the kernel cannot reclaim.
struct Unreclaimable {
  Bytes total() const { return anonymous + shared; }

  Bytes anonymous;
  Bytes shared;
};

struct JobFootprint {
  StaysLocal peak;
  /// The process with the most that had to stay local: how much, and its size at its largest.
  StaysLocal worst;
  Bytes worst_process_size;
};

/// A figure that the shim reports, which the program can have set to anything.
Bytes reported_size(const std::atomic<std::uint64_t>& bytes);

/// Brings the job's figures up to date with this process.
void sample_footprint(Process& process);
/// What `far run` saw of a process that has no evictor.
void note_unattached(Job& job, Bytes shared, Bytes file);
const JobFootprint& footprint_of(const Job& job);
/// The largest process that was sampled since the last call.
Unreclaimable take_largest_process(Job& job);

}  // namespace far
