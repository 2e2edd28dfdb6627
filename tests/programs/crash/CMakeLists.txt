far_program(crash SOURCES main.cpp USES far_base Threads::Threads)
