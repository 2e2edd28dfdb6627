#pragma once

#include "client/pager/context.h"

/// Holds processes to their users' limits.
namespace far {

/// In fard's memory, and in the state directory.
inline constexpr std::size_t kChunkTableSize =
    kChunkPages.count * (sizeof(PageEntry) + sizeof(Slot));

/// Brings the user's account up to date with what the process holds.
void settle_bill(const Context& context, Process& process);
/// Tells the log and the job's warnings, once, what the limit has led to.
void report_limit(Job& job, Resource resource);

/// Whether the job's user has none of it left, which is then reported.
inline bool meets_limit(Job& job, Resource resource) {
  if (job.account.room(resource) > 0) return false;
  report_limit(job, resource);
  return true;
}

inline bool meets_table_limit(Job& job) {
  return job.account.is_limited() && meets_limit(job, Resource::table_bytes);
}

/// The user's processes must wait. Refusals keep an honest program from getting this far.
inline bool has_overdrawn_tables(const Job& job) {
  return job.account.is_limited() && job.account.is_overdrawn(Resource::table_bytes);
}

}  // namespace far
