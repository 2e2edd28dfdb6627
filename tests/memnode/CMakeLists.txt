far_test(memnode_test
  SOURCES memnode_test.cpp running_node.cpp
  USES far_node_rpc far_process far_transport)
target_compile_definitions(memnode_test PRIVATE FAR_MEMNODE="$<TARGET_FILE:far-memnode>")
add_dependencies(memnode_test far-memnode)
