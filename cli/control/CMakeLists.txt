far_library(far_authority SOURCES authority.cpp USES far_tls)
far_library(far_core_layout SOURCES core_layout.cpp USES far_base)
far_library(far_control_common SOURCES daemon_client.cpp daemon_search.cpp table.cpp
            USES far_cli_common far_daemon_rpc)
far_library(far_miss_curve SOURCES size/history.cpp size/miss_curve.cpp USES far_policies)
far_library(far_size
  SOURCES size/forecast.cpp size/link_costs.cpp size/observation.cpp size/size.cpp
  USES far_cli_files far_cli_jobs far_control_common far_miss_curve)

# Loading gRPC takes many times longer than all of `far run`, so the commands that need it are here.
far_program(far-control
  SOURCES certs.cpp changes.cpp core.cpp core_file.cpp doctor.cpp main.cpp node_probe.cpp
          runahead_probe.cpp share.cpp status.cpp terminal.cpp top.cpp
  USES far_authority far_core_layout far_node_channel far_placement far_share_key far_size)
