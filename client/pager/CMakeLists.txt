far_library(
  far_pager
  SOURCES lifecycle.cpp pager.cpp
          tables/accounts.cpp tables/mirror.cpp tables/page_table.cpp tables/patch_log.cpp
          tables/patched_store.cpp tables/process_tables.cpp
          tables/range_set.cpp tables/recovery.cpp tables/region_map.cpp
          jobs/job.cpp jobs/job_registry.cpp jobs/page_sampler.cpp jobs/quota.cpp
          jobs/scheduler.cpp
          layout/event_reader.cpp layout/fork_check.cpp layout/mappings.cpp
          layout/process_registry.cpp layout/race_check.cpp layout/survey.cpp
          layout/quirks/race_notes.cpp layout/quirks/remap_length.cpp
          lines/away_pages.cpp lines/short_line_cache.cpp
          evict/evictor_link.cpp evict/footprint.cpp evict/residency.cpp evict/victims.cpp
          evict/write_back.cpp
          fetch/faults.cpp fetch/fetcher.cpp fetch/first_touch.cpp fetch/installer.cpp fetch/read_ahead.cpp
          fetch/transfers.cpp fetch/work_queue.cpp
          rows/cache_sizes.cpp rows/gathers.cpp rows/merger.cpp rows/row_request.cpp
          rows/row_server.cpp rows/scatters.cpp
          runahead/runahead.cpp
          advice/headroom.cpp advice/hints.cpp advice/kept_cores.cpp advice/phase_runner.cpp
          advice/recall.cpp advice/sampling.cpp
  USES far_policies far_shim_messages far_state_file)
target_link_libraries(far_pager PRIVATE PkgConfig::XXHASH)
