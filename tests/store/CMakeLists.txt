far_library(far_store_user SOURCES store_user.cpp USES far_store_core)

far_test(store_real_test SOURCES real_nodes_test.cpp USES far_process far_store far_store_user)
far_program(store_churn SOURCES store_churn.cpp USES far_store far_store_user)
target_compile_definitions(store_real_test PRIVATE
  FAR_MEMNODE="$<TARGET_FILE:far-memnode>" FAR_STORE_CHURN="$<TARGET_FILE:store_churn>")
add_dependencies(store_real_test far-memnode store_churn)

# The real store on simulated nodes, for any test that needs a PageStore.
far_library(far_store_simulation
  SOURCES simulated_cluster.cpp simulated_control.cpp simulated_driver.cpp simulated_movers.cpp
  USES far_movers far_store_core)

far_test(movers_test SOURCES movers_test.cpp USES far_movers far_store_core far_transport_rig)

far_test(store_test
  SOURCES encryption_test.cpp exposure_test.cpp fault_storm_test.cpp line_damage_test.cpp
          lines_test.cpp placement_test.cpp pools_test.cpp readiness_test.cpp
          reliability_test.cpp store_test.cpp switch_test.cpp
  USES far_store_simulation far_store_user)
