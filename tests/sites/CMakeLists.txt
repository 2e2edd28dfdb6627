
add_library(sites_probe SHARED probe.cpp)
target_link_libraries(sites_probe PRIVATE far_sites)
target_link_options(sites_probe PRIVATE -static-libgcc)
target_include_directories(sites_probe PUBLIC ${PROJECT_SOURCE_DIR})

# Stripped and versioned, as a distribution's libraries are.
add_library(sites_plugin SHARED plugin.cpp)
target_link_libraries(sites_plugin PRIVATE sites_probe)
target_link_options(sites_plugin PRIVATE -s)
target_compile_options(sites_plugin PRIVATE -O0)
set_target_properties(sites_plugin PROPERTIES VERSION 1.2)
set_target_properties(sites_probe sites_plugin
                      PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

far_test(sites_test SOURCES sites_test.cpp USES sites_probe far_sites Threads::Threads)
target_compile_definitions(sites_test PRIVATE PLUGIN_PATH="$<TARGET_FILE:sites_plugin>")
add_dependencies(sites_test sites_plugin)

add_test(NAME sites_need_no_allocator_lock_or_libstdcxx
         COMMAND ${CMAKE_NM} --undefined-only $<TARGET_FILE:far_sites>)
set_tests_properties(sites_need_no_allocator_lock_or_libstdcxx PROPERTIES
  FAIL_REGULAR_EXPRESSION "U (_Zn|_Zd|_ZSt|_ZNK?St|__cxa|__gxx|[mc]alloc|mmap|munmap|pthread_|dl(open|addr\n))")
