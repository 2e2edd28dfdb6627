pkg_check_modules(compat_uring REQUIRED IMPORTED_TARGET liburing)

far_library(compat_calls SOURCES calls.cpp expect.cpp USES PkgConfig::compat_uring Threads::Threads)
# The compiler would otherwise remove or fold the very allocations that are under test.
target_compile_options(compat_calls PUBLIC -fno-builtin -fsized-deallocation)

far_program(compat
  SOURCES main.cpp paging.cpp advice_cases.cpp allocator_cases.cpp daemon_cases.cpp fork_cases.cpp
          kernel_cases.cpp mapping_cases.cpp process_cases.cpp
  USES compat_calls)
