far_test(bench_kit_test SOURCES kit_test.cpp USES far_bench_kit)

far_suite(bench_harness ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_harness.py)
far_suite(bench_parts ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_parts.py)
far_suite(bench_runahead ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_runahead.py)
far_suite(bench_rows ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_rows.py)
far_suite(bench_compiled ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_compiled.py)
set_tests_properties(bench_compiled bench_harness bench_parts bench_rows bench_runahead PROPERTIES
  ENVIRONMENT "FAR_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_SOURCE_DIR}/bench")
