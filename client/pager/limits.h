#pragma once

#include "client/pager/context.h"

/// Holds processes to their users' limits.
namespace far {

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

}  // namespace far
