far_library(far_bench_kit
  SOURCES kit/connection.cpp kit/data.cpp kit/latencies.cpp kit/options.cpp kit/report.cpp
          kit/measure.cpp
  USES far_base Threads::Threads)
# Vectorised, so that reading a page is bound by memory and hides none of the pager's time.
set_source_files_properties(kit/data.cpp PROPERTIES COMPILE_OPTIONS "-O3;-funroll-loops")

far_program(bench-hinted SOURCES hinted/main.cpp USES far_bench_kit far_preload)
far_program(bench-regions SOURCES hinted/regions.cpp USES far_base far_preload)
far_program(bench-rows SOURCES hinted/rows.cpp USES far_bench_kit far_preload)

far_program(bench-floor
  SOURCES floor/main.cpp floor/pager.cpp floor/plan.cpp floor/server.cpp
  USES far_bench_kit)

far_program(bench-link SOURCES link/delay.cpp link/main.cpp USES far_bench_kit)

find_package(absl REQUIRED)
far_program(bench-workload
  SOURCES workloads/cache_clients.cpp workloads/indexed.cpp workloads/lookups.cpp
          workloads/main.cpp workloads/misses.cpp workloads/mixtures.cpp workloads/phases.cpp
          workloads/scripted.cpp workloads/streams.cpp workloads/tables.cpp
  USES far_bench_kit absl::flat_hash_map)

add_custom_target(bench DEPENDS bench-floor bench-hinted bench-link bench-regions bench-rows bench-workload)
if(TARGET far-cc)
  add_dependencies(bench far-cc)
endif()
