far_test(tuning_test
  SOURCES miss_ranking_test.cpp phases_test.cpp planner_test.cpp recorder_test.cpp rows_test.cpp
          sizing_test.cpp stretches_test.cpp trials_test.cpp
  USES far_recorder)
target_compile_definitions(tuning_test PRIVATE PLUGIN_PATH="$<TARGET_FILE:missers_plugin>")
# So that its addresses differ from the offsets in its file.
target_link_options(tuning_test PRIVATE -no-pie)
add_dependencies(tuning_test missers_plugin)
