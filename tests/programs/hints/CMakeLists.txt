far_program(hints
  SOURCES ../compat/main.cpp ../compat/paging.cpp
    api_cases.cpp hint_cases.cpp pin_cases.cpp stress_cases.cpp
  USES compat_calls far_preload)
