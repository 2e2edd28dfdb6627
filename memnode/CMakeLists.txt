far_library(far_leases
  SOURCES backing.cpp host_rules.cpp lease_table.cpp
  USES far_flags far_transport OpenSSL::Crypto)

far_library(far_region_table SOURCES region_table.cpp USES far_leases far_manifest)
far_library(far_offloader
  SOURCES offloader.cpp run_request.cpp runner.cpp
  USES far_leases far_node_rpc far_ocb)

far_program(far-memnode
  SOURCES callers.cpp control_server.cpp data_address.cpp main.cpp region_service.cpp
          status_source.cpp
  USES far_node_channel far_offloader far_region_table far_status ${GRPC_REFLECTION})

add_subdirectory(sandbox)
