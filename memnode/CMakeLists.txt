find_package(OpenSSL REQUIRED)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

far_program(far-memnode
  SOURCES backing.cpp control_plane.cpp host_rules.cpp leases.cpp main.cpp status.cpp
  USES far_flags far_node_rpc far_status far_tls far_transport OpenSSL::Crypto ${GRPC_REFLECTION})
