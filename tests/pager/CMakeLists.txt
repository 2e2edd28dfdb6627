# A library, so that it is optimised, unlike a test's own sources.
far_library(far_pager_simulation
  SOURCES simulated_calls.cpp simulated_daemon.cpp simulated_evictor.cpp simulated_kernel.cpp
          simulated_hints.cpp simulated_interpreter.cpp simulated_program.cpp simulated_rows.cpp
          simulation.cpp
  USES far_pager far_store_simulation far_store_user Threads::Threads)

far_test(pager_simulation SOURCES simulation_test.cpp USES far_pager_simulation)
far_test(pager_tables_test SOURCES mirror_test.cpp race_notes_test.cpp tables_test.cpp
         USES far_pager far_store_simulation far_store_user)
far_test(pager_sharing_test SOURCES limits_test.cpp scheduler_test.cpp
         USES far_pager far_store_simulation)
far_test(pager_hints_test SOURCES first_touch_test.cpp hints_test.cpp rooms_test.cpp
         runahead_test.cpp USES far_pager far_store_simulation)
far_test(pager_lines_test SOURCES patches_test.cpp rows_test.cpp short_line_cache_test.cpp
         USES far_pager far_store_simulation far_store_user)
