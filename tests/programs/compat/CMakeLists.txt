pkg_check_modules(compat_uring REQUIRED IMPORTED_TARGET liburing)

far_library(compat_calls SOURCES calls.cpp expect.cpp USES PkgConfig::compat_uring Threads::Threads)
# The compiler would otherwise remove or fold the very allocations that are under test.
target_compile_options(compat_calls PUBLIC -fno-builtin -fsized-deallocation)

add_library(compat_cases OBJECT
  main.cpp paging.cpp advice_cases.cpp allocator_cases.cpp daemon_cases.cpp fork_cases.cpp
  bypass_cases.cpp exit_cases.cpp fork_advice_cases.cpp
  fork_gate_cases.cpp kernel_cases.cpp libc_cases.cpp mapping_cases.cpp process_cases.cpp)
target_link_libraries(compat_cases PUBLIC compat_calls)
far_program(compat USES compat_cases)

# The same cases in an executable that defines malloc itself.
find_library(STATIC_JEMALLOC libjemalloc.a REQUIRED)
far_program(compat_own_malloc USES compat_cases ${STATIC_JEMALLOC})
