# scripts/fuzz links these with libFuzzer. Any other build runs them on a few fixed inputs.
far_library(far_quick_fuzzing SOURCES quick_main.cpp)

function(far_fuzzer name)
  far_program(${name}_fuzzer SOURCES ${name}_fuzzer.cpp USES ${ARGN})
  if(FAR_SANITIZE MATCHES "fuzzer")
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    target_compile_options(${name}_fuzzer PRIVATE -O0)
    target_link_libraries(${name}_fuzzer PRIVATE far_quick_fuzzing)
    far_suite(${name}_fuzzer $<TARGET_FILE:${name}_fuzzer>)
  endif()
endfunction()

far_fuzzer(core far_core_layout)
far_fuzzer(frames far_transport)
far_fuzzer(shim far_job_rules far_store_simulation)
far_fuzzer(sizes far_base)
far_fuzzer(state far_job_rules far_store_simulation far_store_user)
