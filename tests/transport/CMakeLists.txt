far_library(far_transport_rig SOURCES rig.cpp USES far_transport)

far_test(transport_test
  SOURCES busy_node_test.cpp devices_test.cpp isolation_test.cpp lending_test.cpp lines_test.cpp
          link_test.cpp precedence_test.cpp proof_test.cpp rdma_test.cpp spinner_test.cpp
          tcp_test.cpp
  USES far_transport_rig PkgConfig::TRANSPORT)
# For the fakes in devices_test.cpp.
target_link_options(transport_test PRIVATE
  LINKER:--wrap=epoll_ctl,--wrap=ibv_create_comp_channel,--wrap=rdma_resolve_addr)
