#pragma once

#include "client/pager/tables/process_tables.h"

/// The kernel reports the calls of two threads in any order, and does not say whose each was. These
/// write to a process's ChangeLog the events whose order may decide what a page holds, for
/// RaceCheck. Call each before the tables show its event.
namespace far {

struct Circumstances {
  bool met_fork = false;
  /// As in Change.
  std::uint8_t witness = 0;
  bool has_parked = false;
  /// The event may have been noted already.
  bool is_retry = false;
};

void note_discard(ProcessTables& process, const UserfaultMessage& event);
/// For an unmap or a remap.
void note_change(ProcessTables& process, const UserfaultMessage& event, Circumstances when);
/// For a fork's child, whose tables were copied before this event of its parent's.
void note_parents_change(ProcessTables& child, const UserfaultMessage& event);
/// A remap may have reached `range` too, on a kernel that does not report its true length.
void note_possible_target(ProcessTables& process, PageRange range, bool has_pages_there);

}  // namespace far
