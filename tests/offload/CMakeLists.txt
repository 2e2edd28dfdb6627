far_test(offload_test SOURCES slices_test.cpp USES far_offload_batches)
