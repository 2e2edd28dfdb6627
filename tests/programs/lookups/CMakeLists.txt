far_program(lookups SOURCES main.cpp USES far_preload)
