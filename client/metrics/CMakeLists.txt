target_sources(fard PRIVATE daemon_status.cpp host_metrics.cpp)
target_link_libraries(fard PRIVATE far_status)
