find_package(tomlplusplus REQUIRED)

far_library(far_policies
  SOURCES
    budgets.cpp config_document.cpp job_config.cpp line_cache.cpp prefetcher.cpp
    idle_squeeze.cpp runahead_payoff.cpp savings_estimator.cpp
    config_values.cpp phase_config.cpp phase_tracker.cpp
    prefetch/auto.cpp prefetch/leap.cpp prefetch/miss_history.cpp prefetch/next.cpp prefetch/none.cpp
    prefetch/readahead.cpp prefetch/sequential.cpp prefetch/stream.cpp prefetch/stride.cpp
    prefetch/trail.cpp
    replace/clock.cpp replace/drop_behind.cpp replace/fifo.cpp replace/loop_watch.cpp
    replace/s3_fifo.cpp replace/sets.cpp
  USES far_base)
target_link_libraries(far_policies PRIVATE tomlplusplus::tomlplusplus)

add_subdirectory(tuning)

far_library(far_placement SOURCES part_repair.cpp placement.cpp USES far_base)

far_library(far_fairness SOURCES fairness.cpp USES far_base)
target_link_libraries(far_policies PUBLIC far_fairness)
