far_library(far_process SOURCES process.cpp USES far_base)

far_library(far_cli_files SOURCES files.cpp USES far_base)

far_library(far_cli_common
  SOURCES control_options.cpp host_facts.cpp installation.cpp private_directory.cpp
  USES far_flags far_process far_shim_messages nlohmann_json::nlohmann_json)

far_library(far_cli_jobs
  SOURCES command.cpp guest/borrowing.cpp guest/guest.cpp guest/tracer.cpp
          identity.cpp job_connection.cpp
          job_watch.cpp kept_cores.cpp memory_survey.cpp nested_run.cpp private_daemons.cpp
          process_tree.cpp program_check.cpp report.cpp run.cpp run_options.cpp
          size_options.cpp static_programs.cpp tune_options.cpp
  USES far_cli_common far_policies)

far_program(far SOURCES main.cpp USES far_cli_jobs)

add_subdirectory(control)
add_subdirectory(tune)
