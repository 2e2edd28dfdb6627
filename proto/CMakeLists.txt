add_library(far_shim_messages INTERFACE)
target_link_libraries(far_shim_messages INTERFACE far_system)

find_package(Protobuf REQUIRED)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET GLOBAL grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# Builds the library far_<name>_rpc, whose users include "proto/<name>.grpc.pb.h".
function(far_rpc name)
  set(out ${PROJECT_BINARY_DIR}/generated)
  set(sources ${out}/proto/${name}.pb.cc ${out}/proto/${name}.grpc.pb.cc)
  file(MAKE_DIRECTORY ${out})
  add_custom_command(
    OUTPUT ${sources} ${out}/proto/${name}.pb.h ${out}/proto/${name}.grpc.pb.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=${out} --grpc_out=${out}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto)
  add_library(far_${name}_rpc STATIC ${sources})
  target_compile_options(far_${name}_rpc PRIVATE -O0 -w)
  target_include_directories(far_${name}_rpc SYSTEM PUBLIC ${out})
  target_link_libraries(far_${name}_rpc PUBLIC protobuf::libprotobuf PkgConfig::GRPC)
endfunction()

far_rpc(regions)
far_rpc(node)
target_link_libraries(far_node_rpc PUBLIC far_regions_rpc)
far_rpc(daemon)

far_library(far_share_key SOURCES share_key.cpp USES far_base OpenSSL::Crypto)
far_library(far_manifest SOURCES manifest.cpp USES far_base far_regions_rpc OpenSSL::Crypto)

far_library(far_node_channel SOURCES grpc_log.cpp node_channel.cpp USES far_node_rpc far_tls)
# No way to take over gRPC's log exists on both sides of this version.
if(GRPC_VERSION VERSION_GREATER_EQUAL 1.65)
  pkg_check_modules(ABSEIL_LOG REQUIRED IMPORTED_TARGET GLOBAL
                    absl_log_globals absl_log_initialize absl_log_sink_registry)
  target_link_libraries(far_node_channel PRIVATE PkgConfig::ABSEIL_LOG)
  target_compile_definitions(far_node_channel PRIVATE FAR_GRPC_LOGS_BY_ABSEIL)
endif()
