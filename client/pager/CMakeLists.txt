far_library(
  far_pager
  SOURCES conductor.cpp event_reader.cpp eviction.cpp fault_server.cpp footprint.cpp hint_reader.cpp
          hint_runner.cpp installer.cpp job.cpp layout.cpp page_table.cpp pager.cpp
          prefetch_queue.cpp range_set.cpp recall.cpp region_map.cpp remap_length.cpp residency.cpp
          residency_hints.cpp roster.cpp survey.cpp task_runner.cpp trace_log.cpp transfers.cpp
          accounts.cpp child_check.cpp limits.cpp race_check.cpp scheduler.cpp
          kept_cores.cpp mirror.cpp recall_guard.cpp room.cpp roster_state.cpp
  USES far_base far_policies far_shim_messages)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
target_link_libraries(far_pager PRIVATE PkgConfig::XXHASH)
