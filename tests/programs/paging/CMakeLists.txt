add_library(paging_plugin SHARED plugin.cpp)
far_program(paging SOURCES main.cpp USES far_base paging_plugin Threads::Threads)

far_program(unseen SOURCES unseen.cpp)
far_program(unseen-global SOURCES unseen.cpp)
target_compile_definitions(unseen-global PRIVATE FAR_WITH_GLOBAL_ARRAY)
far_program(unseen-static SOURCES unseen.cpp)
target_link_options(unseen-static PRIVATE -static)

add_library(sandboxed-plugin SHARED sandboxed_plugin.cpp)
set_target_properties(sandboxed-plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
                                                  CXX_VISIBILITY_PRESET default)
far_program(sandboxed SOURCES sandboxed.cpp USES PkgConfig::SECCOMP)
set_target_properties(sandboxed PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR}/bin)
add_dependencies(sandboxed sandboxed-plugin)
