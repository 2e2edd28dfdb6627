far_library(far_recorder
  SOURCES code_map.cpp context_file.cpp fetch_pattern.cpp miss_ranking.cpp page_map.cpp recorder.cpp
          row_watch.cpp sampler.cpp
  USES far_shim_messages far_sites far_tuning)

far_library(far_profile_file SOURCES profile_file.cpp
            USES far_cli_files far_profile nlohmann_json::nlohmann_json)

# A program of its own, so that `far run` does not load the solver.
far_program(far-tune
  SOURCES builder.cpp charts.cpp html_report.cpp link_probe.cpp listing.cpp main.cpp profiler.cpp
          rebuild.cpp rounds.cpp testbed.cpp
  USES far_cli_jobs far_profile_file far_recorder)
