find_program(FAR_LLVM_CONFIG llvm-config-19)
# Not a compiler cache's wrapper, which a machine with the package may lack.
find_program(FAR_CLANG clang-19 HINTS /usr/bin)
find_program(FAR_CLANGXX clang++-19 HINTS /usr/bin)
if(FAR_LLVM_CONFIG)
  execute_process(COMMAND ${FAR_LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_headers
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT FAR_CLANG OR NOT FAR_CLANGXX OR NOT EXISTS "${llvm_headers}/llvm/Pass.h" OR FAR_SANITIZE)
  message(STATUS "far-cc is left out: it needs clang-19 and llvm-19-dev")
  return()
endif()

add_subdirectory(plugin)
add_subdirectory(driver)
