target_sources(fard PRIVATE baseline.cpp daemon_status.cpp host_metrics.cpp section_census.cpp)
target_link_libraries(fard PRIVATE far_status)
