far_program(rewriter SOURCES main.cpp USES compat_calls)
