find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

target_sources(fard PRIVATE api.cpp control.cpp core_control.cpp core_messages.cpp user_server.cpp)
target_link_libraries(fard PRIVATE far_daemon_rpc ${GRPC_REFLECTION})
