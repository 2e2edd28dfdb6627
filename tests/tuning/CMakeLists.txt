far_test(tuning_test SOURCES phases_test.cpp planner_test.cpp recorder_test.cpp USES far_recorder)
