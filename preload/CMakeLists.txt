add_subdirectory(sandbox)
add_subdirectory(sites)

# A private jemalloc: renamed, without its C++ operators, and without the constructor that would
# start it in every short-lived program.
find_library(JEMALLOC_ARCHIVE libjemalloc_pic.a REQUIRED)
set(jemalloc ${CMAKE_CURRENT_BINARY_DIR}/libfar_jemalloc.a)
add_custom_command(
  OUTPUT ${jemalloc}
  COMMAND ${CMAKE_OBJCOPY} --redefine-syms=${CMAKE_CURRENT_SOURCE_DIR}/jemalloc.syms --strip-debug
          --remove-section=.init_array --remove-section=.rela.init_array ${JEMALLOC_ARCHIVE} ${jemalloc}
  COMMAND ${CMAKE_AR} ds ${jemalloc} jemalloc_cpp.pic.o
  DEPENDS jemalloc.syms ${JEMALLOC_ARCHIVE})

add_library(
  far_preload SHARED
  hints.cpp job_key.cpp kernel.cpp layout_lock.cpp proc_file.cpp protections.cpp report.cpp
  restart.cpp settings.cpp
  attach/cgroup.cpp attach/compiled_notes.cpp attach/connection.cpp attach/crash.cpp
  attach/fork_guard.cpp attach/own_memory.cpp attach/spare_stack.cpp
  evictor/adoption.cpp evictor/evictor.cpp evictor/evictor_thread.cpp evictor/privileges.cpp
  evictor/staging.cpp evictor/stuck_remap.cpp evictor/thread_watch.cpp
  heap/arenas.cpp heap/bootstrap.cpp heap/chunk_map.cpp heap/dead_pages.cpp
  heap/early_mappings.cpp heap/exit_words.cpp
  heap/heap.cpp heap/jemalloc_glue.cpp heap/large_blocks.cpp heap/memory_hooks.cpp
  heap/next_allocator.cpp heap/profiling.cpp heap/remap.cpp heap/rules.cpp heap/spare_blocks.cpp
  heap/thread_cache.cpp heap/tracker.cpp
  interpose/api.cpp interpose/dispositions.cpp interpose/dlopen.cpp interpose/growth_watch.cpp
  interpose/guest.cpp interpose/lifecycle.cpp interpose/malloc_family.cpp interpose/mappings.cpp
  interpose/mmap_family.cpp interpose/pthread_family.cpp interpose/raw_calls.cpp
  interpose/sandbox_family.cpp interpose/setuid_family.cpp interpose/shared_regions.cpp
  loops/payoff.cpp loops/runtime.cpp loops/scouting.cpp loops/stage.cpp loops/staged_run.cpp
  offload/remote.cpp offload/runtime.cpp offload/scan.cpp
  rows/line_link.cpp rows/rows.cpp rows/sampling.cpp rows/vetting.cpp
  sandbox/mark.cpp
  ${jemalloc})
# Linking as C leaves libstdc++ out, and -z defs proves that nothing needs it.
set_target_properties(
  far_preload PROPERTIES OUTPUT_NAME far LINKER_LANGUAGE C CXX_VISIBILITY_PRESET hidden
                         LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map;${CMAKE_CURRENT_SOURCE_DIR}/early.ld")
target_compile_options(
  far_preload PRIVATE -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-builtin-malloc
                      -fno-builtin-calloc -ffunction-sections -fdata-sections)
# Libraries that hook these functions overwrite their first bytes.
set_source_files_properties(interpose/mmap_family.cpp PROPERTIES COMPILE_OPTIONS -falign-functions=32)
# Each segment costs every small program a mapping and some faults, hence noseparate-code.
target_link_options(
  far_preload PRIVATE -static-libgcc
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-z,defs,-z,now,-z,nodelete"
  "LINKER:--gc-sections,--exclude-libs=ALL,--as-needed,-z,noseparate-code")
# Small variables then share a page, and so a fault.
target_link_options(far_preload PRIVATE "LINKER:--sort-section=alignment")
target_link_options(far_preload PRIVATE "LINKER:--entry=far_guest_main")
target_link_options(far_preload PRIVATE "LINKER:-z,nocombreloc,-T,${CMAKE_CURRENT_SOURCE_DIR}/early.ld")
set_source_files_properties(restart.cpp PROPERTIES COMPILE_OPTIONS "-fno-builtin;-fno-stack-protector")
# The unwinder calls this, which glibc 2.34 lacks; see sites/modules.cpp.
target_link_options(far_preload PRIVATE "LINKER:--wrap=_dl_find_object")
target_link_libraries(far_preload PRIVATE far_seccomp_filter far_shim_messages far_sites ${jemalloc})
target_include_directories(far_preload INTERFACE include)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
# Unoptimised, it would keep range checks that cannot fail, and those need libstdc++.
foreach(target far_preload far_seccomp_filter far_sites)
  target_compile_options(${target} PRIVATE $<$<NOT:$<CONFIG:Release>>:-O2>)
endforeach()
