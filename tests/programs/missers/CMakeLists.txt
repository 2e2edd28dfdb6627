add_library(missers_plugin MODULE plugin.cpp)
far_program(missers SOURCES main.cpp USES ${CMAKE_DL_LIBS})
add_dependencies(missers missers_plugin)
