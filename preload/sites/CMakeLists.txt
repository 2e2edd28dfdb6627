# Part of libfar.so, so it needs no libstdc++.
far_library(far_sites SOURCES callers.cpp contexts.cpp elf_file.cpp modules.cpp names.cpp sites.cpp)
target_compile_options(far_sites PRIVATE -fno-exceptions -fno-rtti -fvisibility=hidden)
