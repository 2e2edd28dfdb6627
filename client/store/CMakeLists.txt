pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)
find_package(OpenSSL REQUIRED)

# Runs on any Driver, ControlPlane and clock, so it links neither gRPC nor a transport.
far_library(far_store_core
  SOURCES copy_keeper.cpp digest.cpp drivers.cpp leases.cpp node.cpp node_connection.cpp
          node_set.cpp page_cipher.cpp page_codec.cpp reader.cpp rebuilder.cpp slab_table.cpp
          slot_allocator.cpp state.cpp store.cpp supply.cpp tiering.cpp write_buffer.cpp writer.cpp
  USES far_fairness far_placement far_transport_interface)
target_link_libraries(far_store_core PRIVATE OpenSSL::Crypto PkgConfig::XXHASH)

far_library(far_store SOURCES grpc_control.cpp open_store.cpp USES far_store_core)
target_link_libraries(far_store PRIVATE far_node_channel far_resolver far_transport Threads::Threads)
