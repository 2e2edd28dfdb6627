# Clang has LLVM loaded already, so this links none of it.
add_library(
  far_compiler_plugin MODULE
  accesses.cpp fusion.cpp nests.cpp plugin.cpp profiled.cpp range_hints.cpp rounding.cpp
  runtime_calls.cpp scout.cpp slice.cpp staged_copy.cpp
  offload/body.cpp offload/image.cpp offload/offload.cpp offload/plan.cpp offload/reductions.cpp)
set_target_properties(
  far_compiler_plugin PROPERTIES PREFIX "" OUTPUT_NAME far-cc CXX_VISIBILITY_PRESET hidden
                                 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/far)
target_include_directories(far_compiler_plugin PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(far_compiler_plugin SYSTEM PRIVATE ${llvm_headers})
target_compile_options(far_compiler_plugin PRIVATE -fno-exceptions -O1)
