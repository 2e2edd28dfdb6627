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
  api.cpp arenas.cpp bootstrap.cpp cgroup.cpp chunk_map.cpp connection.cpp crash.cpp
  dispositions.cpp spare_stack.cpp evictor.cpp heap.cpp
  hints.cpp jemalloc_glue.cpp job_key.cpp kernel.cpp large_blocks.cpp layout_lock.cpp lifecycle.cpp
  malloc_family.cpp mmap_family.cpp next_allocator.cpp proc_file.cpp profiling.cpp remap.cpp
  report.cpp rules.cpp section_names.cpp settings.cpp setuid_family.cpp staging.cpp stuck_remap.cpp thread_cache.cpp
  threads.cpp tracker.cpp
  early_mappings.cpp exit_words.cpp fork_guard.cpp mappings.cpp memory_hooks.cpp raw_calls.cpp ${jemalloc})
far_export_headers(far_preload)
# Linking as C leaves libstdc++ out, and -z defs proves that nothing needs it.
set_target_properties(
  far_preload PROPERTIES OUTPUT_NAME far LINKER_LANGUAGE C CXX_VISIBILITY_PRESET hidden
                         LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_options(
  far_preload PRIVATE -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-builtin-malloc
                      -fno-builtin-calloc -ffunction-sections)
# Libraries that hook these functions overwrite their first bytes.
set_source_files_properties(mmap_family.cpp PROPERTIES COMPILE_OPTIONS -falign-functions=32)
# Each segment costs every small program a mapping and some faults, hence noseparate-code.
target_link_options(
  far_preload PRIVATE -static-libgcc
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-z,defs,-z,now,-z,nodelete"
  "LINKER:--gc-sections,--exclude-libs=ALL,--as-needed,-z,noseparate-code")
target_link_libraries(far_preload PRIVATE far_shim_messages far_sites ${jemalloc})
target_include_directories(far_preload INTERFACE include)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
