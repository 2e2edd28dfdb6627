far_program(stages SOURCES main.cpp)
