far_program(reuse SOURCES main.cpp ../compat/paging.cpp USES compat_calls far_preload)
