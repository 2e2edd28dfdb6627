far_test(memnode_test
  SOURCES flags_test.cpp leases_test.cpp memnode_test.cpp offload_test.cpp regions_test.cpp
          running_node.cpp sharing_test.cpp
  USES far_authority far_leases far_manifest far_ocb far_node_channel far_process far_transport)
target_compile_definitions(memnode_test PRIVATE FAR_MEMNODE="$<TARGET_FILE:far-memnode>")
add_dependencies(memnode_test far-memnode)
