far_program(regions SOURCES main.cpp USES far_base far_preload)
