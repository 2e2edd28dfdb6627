cmake_minimum_required(VERSION 3.25)
project(far VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/settings.cmake)
include(cmake/batches.cmake)
enable_testing()

find_package(OpenSSL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_custom_target(far_layers COMMAND ${CMAKE_COMMAND} -P cmake/check_layers.cmake
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

foreach(folder base proto policies transport preload client runahead memnode cli compiler deploy bench)
  add_subdirectory(${folder})
endforeach()

option(FAR_TESTS "Build the tests" ON)
if(FAR_TESTS)
  add_subdirectory(tests)
endif()

if(FAR_BATCHES)
  far_batch_folder(${PROJECT_SOURCE_DIR})
endif()
