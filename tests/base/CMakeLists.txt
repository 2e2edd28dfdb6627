far_test(base_test SOURCES machine_test.cpp text_test.cpp unix_socket_test.cpp USES far_base)
