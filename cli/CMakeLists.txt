find_package(nlohmann_json REQUIRED)

far_program(far
  SOURCES command.cpp guardian.cpp installation.cpp job_connection.cpp main.cpp private_daemons.cpp
          private_directory.cpp program_check.cpp report.cpp run.cpp run_options.cpp
  USES far_flags far_policies far_process far_shim_messages nlohmann_json::nlohmann_json)
