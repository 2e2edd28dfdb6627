add_library(paging_plugin SHARED plugin.cpp)
far_program(paging SOURCES main.cpp USES far_base paging_plugin Threads::Threads)

add_executable(paging-static static.cpp)
target_link_options(paging-static PRIVATE -static)

far_program(unseen SOURCES unseen.cpp)
far_program(unseen-static SOURCES unseen.cpp)
target_link_options(unseen-static PRIVATE -static)
