pkg_check_modules(CBC REQUIRED IMPORTED_TARGET cbc)

# Apart from the planner, so that far-cc needs no solver.
far_library(far_profile SOURCES footprint.cpp function_choice.cpp profile.cpp USES far_base)

far_library(far_tuning
  SOURCES claims.cpp config_text.cpp grouping.cpp integer_program.cpp phases.cpp plan.cpp sizing.cpp
          stretches.cpp trials.cpp
  USES far_policies far_profile)
target_link_libraries(far_tuning PRIVATE PkgConfig::CBC)
