# Part of libfar.so, so it needs no libstdc++.
far_library(far_seccomp_filter SOURCES filter.cpp)
target_compile_options(far_seccomp_filter PRIVATE -fno-exceptions -fno-rtti -fvisibility=hidden)
