cmake_minimum_required(VERSION 3.16)
project(lookups LANGUAGES C)

find_package(far 0.1 REQUIRED)
add_executable(lookups lookups.c)
target_link_libraries(lookups PRIVATE far::far)
