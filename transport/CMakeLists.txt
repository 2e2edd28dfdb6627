# link.h and server.h alone, for code that runs against a simulated Driver.
add_library(far_transport_interface INTERFACE)
target_link_libraries(far_transport_interface INTERFACE far_base far_fairness)

pkg_check_modules(TRANSPORT REQUIRED IMPORTED_TARGET GLOBAL liburing librdmacm libibverbs libcrypto)

far_library(far_transport
  SOURCES address.cpp kinds.cpp link_base.cpp precedence.cpp proof.cpp session_auth.cpp
          spinner.cpp
          rdma/driver.cpp rdma/host_devices.cpp rdma/rdma_link.cpp rdma/send_queue.cpp
          rdma/server.cpp rdma/verbs.cpp
          tcp/connection.cpp tcp/driver.cpp tcp/lane.cpp tcp/lender.cpp tcp/ring.cpp
          tcp/server.cpp tcp/service.cpp tcp/stream.cpp tcp/host_scheduler.cpp
          tcp/line_gatherer.cpp
  USES far_transport_interface)
target_link_libraries(far_transport PRIVATE PkgConfig::TRANSPORT Threads::Threads)
