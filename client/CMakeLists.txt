add_subdirectory(store)
add_subdirectory(pager)

# What a job may have. It touches no socket and no kernel, so that it can be fuzzed.
far_library(far_job_rules
  SOURCES daemon/admission/network.cpp daemon/admission/user_rules.cpp
          daemon/budgets/job_budgets.cpp daemon/workers/tenant_directory.cpp
  USES far_pager)

far_library(far_offload_batches SOURCES offload/batches.cpp USES far_base)

# The part of shared regions that needs no worker.
far_library(far_shared
  SOURCES shared/caretaker.cpp shared/catalog.cpp shared/draft.cpp shared/node_client.cpp
          shared/parts.cpp shared/readers.cpp shared/survey.cpp
  USES far_manifest far_node_channel far_share_key far_store_core)

far_program(fard
  SOURCES main.cpp options.cpp
          api/api.cpp api/control.cpp api/user_server.cpp
          daemon/admission/admission.cpp daemon/admission/listener.cpp
          daemon/admission/pod_names.cpp daemon/budgets/reservations.cpp
          daemon/kernel/interpreter_link.cpp
          daemon/kernel/kernel_space.cpp daemon/kernel/quirk_probe.cpp daemon/kernel/wipe_finder.cpp
          daemon/reports/health_monitor.cpp daemon/reports/snapshot.cpp daemon/reports/stats_json.cpp
          daemon/restart/keeper.cpp daemon/restart/lost_processes.cpp daemon/restart/takeover.cpp
          daemon/workers/conversation.cpp daemon/workers/worker.cpp daemon/workers/worker_pool.cpp
          metrics/daemon_status.cpp metrics/host_metrics.cpp
          metrics/node_metrics.cpp metrics/section_census.cpp
          offload/node_runs.cpp offload/page_map.cpp offload/service.cpp offload/session.cpp
          shared/service.cpp shared/session.cpp
          system/call_timeout.cpp system/file_holder.cpp system/peer_pod.cpp system/poller.cpp
          system/runahead_broker.cpp system/shared_memory.cpp system/untrusted_fd.cpp
          system/untrusted_socket.cpp
  USES far_daemon_rpc far_flags far_job_rules far_offload_batches far_shared far_status far_store far_tls
       nlohmann_json::nlohmann_json ${GRPC_REFLECTION})
