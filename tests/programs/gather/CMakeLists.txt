far_program(gather SOURCES main.cpp)
far_program(without_perf SOURCES without_perf.cpp)
