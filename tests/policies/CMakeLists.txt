far_test(policies_test
  SOURCES budgets_test.cpp fairness_test.cpp job_config_test.cpp line_cache_test.cpp
          loops_test.cpp prefetcher_test.cpp presence_table_test.cpp runahead_payoff_test.cpp
          worth_test.cpp
  USES far_policies far_shim_messages)
