#pragma once

#include "client/pager/tables/mirror.h"

/// Sorts what the last daemon left in the state directory into what can be believed, and the rest.
namespace far {

/// Throws Error if a job's record is damaged.
void check_job_records(const Tables& tables);

/// Returns the copies of processes that are intact and fit their jobs and the store, and frees all
/// other records. `sections_of` counts the sections of the job with that record number.
std::map<ProcessId, SavedRecords> select_sound_copies(
    Tables& tables, const PageStore& store,
    const std::function<std::size_t(std::uint32_t job)>& sections_of);

}  // namespace far
