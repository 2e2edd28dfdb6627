find_package(spdlog REQUIRED)

# The part that libfar.so may use: it allocates nothing, throws nothing and needs no libstdc++.
far_library(far_system SOURCES size.cpp unix_socket.cpp userfault.cpp)
target_compile_options(far_system PRIVATE -fno-exceptions -fno-rtti -ffunction-sections)

far_library(far_base SOURCES error.cpp log.cpp mapping.cpp text.cpp USES far_system fmt::fmt)
target_link_libraries(far_base PRIVATE spdlog::spdlog)
target_compile_definitions(far_base PUBLIC FAR_VERSION="${PROJECT_VERSION}")
