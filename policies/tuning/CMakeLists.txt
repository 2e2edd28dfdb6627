pkg_check_modules(CBC REQUIRED IMPORTED_TARGET cbc)
far_library(far_tuning
  SOURCES claims.cpp config_text.cpp footprint.cpp grouping.cpp integer_program.cpp phases.cpp
          plan.cpp profile.cpp sizing.cpp stretches.cpp trials.cpp
  USES far_policies)
target_link_libraries(far_tuning PRIVATE PkgConfig::CBC)
