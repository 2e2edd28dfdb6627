far_library(far_authority SOURCES authority.cpp USES far_tls)
far_library(far_core_layout SOURCES core_layout.cpp USES far_base)

# Loading gRPC takes many times longer than all of `far run`, so the commands that need it are here.
far_program(far-control
  SOURCES certs.cpp changes.cpp core.cpp core_file.cpp daemon_client.cpp daemon_search.cpp doctor.cpp main.cpp
          node_probe.cpp runahead_probe.cpp status.cpp table.cpp terminal.cpp top.cpp
  USES far_authority far_cli_common far_core_layout far_daemon_rpc far_node_channel far_placement)
