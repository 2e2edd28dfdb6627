far_program(far-offload SOURCES main.cpp)
target_compile_options(
  far-offload PRIVATE -O2 -fno-sanitize=all -fno-stack-protector -fno-exceptions -fvisibility=hidden
                      -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
# The address is kSandboxRange's.
target_link_options(far-offload PRIVATE -fno-sanitize=all -nostdlib -static -no-pie
                    "LINKER:--entry=far_start,-Ttext-segment=0x2f0000000000,--no-relax")
add_dependencies(far-memnode far-offload)
