far_program(rows
  SOURCES ../compat/main.cpp ../compat/paging.cpp table.cpp
    api_cases.cpp cache_cases.cpp content_cases.cpp lag_cases.cpp memory_cases.cpp
    steps.cpp thread_cases.cpp
  USES compat_calls far_preload)
