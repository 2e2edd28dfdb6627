# What a program needs to build against far.h. Each file finds the prefix from its own place.
include(CMakePackageConfigHelpers)

configure_file(${CMAKE_CURRENT_LIST_DIR}/far.pc.in far.pc @ONLY)
write_basic_package_version_file(far-config-version.cmake COMPATIBILITY SameMajorVersion)

install(FILES ${PROJECT_SOURCE_DIR}/preload/include/far.h DESTINATION include COMPONENT libfar)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/far.pc DESTINATION lib/pkgconfig COMPONENT libfar)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/far-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/far-config-version.cmake
        DESTINATION lib/cmake/far COMPONENT libfar)
