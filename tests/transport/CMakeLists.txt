far_test(transport_test
  SOURCES busy_node_test.cpp isolation_test.cpp lending_test.cpp link_test.cpp proof_test.cpp
          rdma_test.cpp rig.cpp spinner_test.cpp tcp_test.cpp
  USES far_transport PkgConfig::TRANSPORT)

# The same suite over both TCP and Soft-RoCE, and the tests that only RDMA has.
add_test(NAME transport_guest_test
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/in-guest --repeatable env FAR_TEST_RDMA_ADDRESS=192.0.2.1
          $<TARGET_FILE:transport_test> "~[.],[rdma]"
  WORKING_DIRECTORY ${PROJECT_BINARY_DIR})
set_tests_properties(transport_guest_test PROPERTIES LABELS guest)
