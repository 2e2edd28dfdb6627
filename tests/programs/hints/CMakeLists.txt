far_program(hints
  SOURCES ../compat/main.cpp ../compat/paging.cpp hint_cases.cpp
  USES compat_calls far_preload)
