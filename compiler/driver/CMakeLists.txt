far_library(far_driver SOURCES clang_arguments.cpp driver.cpp own_flags.cpp
            USES far_process far_profile_file)

function(far_compiler_driver name clang)
  far_program(${name} SOURCES main.cpp USES far_driver)
  target_compile_definitions(${name} PRIVATE FAR_DRIVER="${name}" FAR_CLANG="${clang}")
  # It starts once for each file of a build, so it loads no library that it does not call.
  target_link_options(${name} PRIVATE -Wl,--as-needed)
  add_dependencies(${name} far_compiler_plugin)
endfunction()

far_compiler_driver(far-cc ${FAR_CLANG})
far_compiler_driver(far-c++ ${FAR_CLANGXX})
# So that one name builds the whole compiler.
add_dependencies(far-cc far-c++)
