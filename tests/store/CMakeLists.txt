far_library(far_store_user SOURCES store_user.cpp USES far_store_core)

far_test(store_real_test SOURCES real_nodes_test.cpp USES far_process far_store far_store_user)
target_compile_definitions(store_real_test PRIVATE FAR_MEMNODE="$<TARGET_FILE:far-memnode>")
add_dependencies(store_real_test far-memnode)
