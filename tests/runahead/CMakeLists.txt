# Optimised, unlike the cases: the trials for speed, and the subjects to be like a program's code.
far_library(far_runahead_trials SOURCES cpu.cpp forms.cpp inputs.cpp trial.cpp USES far_explorer)
far_library(far_runahead_subjects SOURCES subjects.cpp USES PkgConfig::XXHASH)
target_compile_options(far_runahead_subjects PRIVATE -O2 -fno-sanitize=all)

far_test(runahead_test
  SOURCES avx512_test.cpp explorer_test.cpp instructions_test.cpp learning_test.cpp
          memory_test.cpp real_code_test.cpp system_calls_test.cpp
  USES far_base far_runahead_subjects far_runahead_trials ${CMAKE_DL_LIBS})
# Apart, since a child of a large process would start beyond the sandbox's limit on memory.
far_test(runahead_sandbox_test SOURCES sandbox_test.cpp USES far_sandbox)
far_test(runahead_broker_test SOURCES broker_test.cpp USES far_runahead_target)
