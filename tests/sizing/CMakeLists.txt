far_test(sizing_test SOURCES miss_curve_test.cpp sampler_test.cpp USES far_miss_curve far_pager)
# It replays millions of accesses.
target_compile_options(sizing_test PRIVATE -O1)
