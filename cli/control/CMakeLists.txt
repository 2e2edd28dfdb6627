# Loading gRPC takes many times longer than all of `far run`, so the commands that need it are here.
far_program(far-control
  SOURCES changes.cpp daemon_client.cpp doctor.cpp main.cpp node_probe.cpp status.cpp table.cpp top.cpp
  USES far_cli_common far_daemon_rpc far_node_rpc)
