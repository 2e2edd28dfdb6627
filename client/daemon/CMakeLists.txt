find_package(nlohmann_json REQUIRED)

far_program(
  fard
  SOURCES budgets.cpp kernel_space.cpp listener.cpp main.cpp options.cpp orphans.cpp
          reception.cpp
          reservations.cpp sharing_flags.cpp snapshot.cpp
          stats_json.cpp user_rules.cpp worker.cpp
  USES far_daemon_base far_flags far_pager far_store far_tls nlohmann_json::nlohmann_json
       Threads::Threads)
