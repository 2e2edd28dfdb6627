far_library(far_state_file SOURCES state_file.cpp USES far_base)

# Runs on any Driver, ControlPlane and clock, so it links neither gRPC nor a transport.
far_library(far_store_core
  SOURCES store.cpp store_control.cpp store_puts.cpp
          io/line_reader.cpp io/reader.cpp io/tagger.cpp io/write_buffer.cpp io/writer.cpp
          nodes/dialer.cpp nodes/drivers.cpp nodes/leases.cpp nodes/node.cpp
          nodes/node_connection.cpp nodes/node_set.cpp nodes/node_switch.cpp nodes/slot_supply.cpp
          nodes/spread_driver.cpp
          repair/borrower.cpp repair/rebuilder.cpp repair/replicator.cpp repair/tiering.cpp
          slots/block_cipher.cpp slots/digest_keys.cpp slots/line_codec.cpp slots/line_hash.cpp
          slots/line_mac.cpp slots/page_cipher.cpp slots/page_codec.cpp slots/slab_table.cpp
          slots/slot_allocator.cpp slots/state.cpp
  USES far_fairness far_ocb far_placement far_state_file far_transport_interface)
target_link_libraries(far_store_core PRIVATE OpenSSL::Crypto PkgConfig::XXHASH)

far_library(far_movers SOURCES mover_threads.cpp USES far_base)
target_link_libraries(far_movers PRIVATE far_transport Threads::Threads)

far_library(far_store SOURCES open_store.cpp nodes/grpc_control.cpp USES far_store_core)
target_link_libraries(far_store PRIVATE far_manifest far_movers far_node_channel far_transport Threads::Threads)
