find_package(nlohmann_json REQUIRED)

# What a job may have. It touches no socket and no kernel, so that it can be fuzzed.
far_library(far_admission SOURCES budgets.cpp network.cpp tenancies.cpp user_rules.cpp USES far_pager)

far_program(
  fard
  SOURCES crew.cpp health_monitor.cpp kernel_habits.cpp kernel_space.cpp listener.cpp main.cpp options.cpp orphans.cpp
          reception.cpp reservations.cpp sharing_flags.cpp snapshot.cpp stats_json.cpp takeover.cpp wipe_finder.cpp
          user_flags.cpp worker.cpp
  USES far_admission far_daemon_base far_flags far_host far_store far_tls
       nlohmann_json::nlohmann_json Threads::Threads)
