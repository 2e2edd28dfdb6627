far_library(far_leases
  SOURCES backing.cpp host_rules.cpp lease_table.cpp
  USES far_flags far_transport OpenSSL::Crypto)

far_program(far-memnode
  SOURCES control_server.cpp data_address.cpp main.cpp status_source.cpp
  USES far_leases far_node_channel far_status ${GRPC_REFLECTION})
