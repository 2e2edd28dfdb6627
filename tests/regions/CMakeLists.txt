far_test(regions_test SOURCES format_test.cpp repair_test.cpp USES far_shared)
