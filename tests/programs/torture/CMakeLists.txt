far_program(torture SOURCES main.cpp area.cpp forks.cpp mappings.cpp rows.cpp worker.cpp
  USES compat_calls)
add_library(ignore_discards MODULE ignore_discards.cpp)
add_dependencies(torture ignore_discards)
