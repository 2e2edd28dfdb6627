far_test(base_test SOURCES text_test.cpp unix_socket_test.cpp USES far_base)
