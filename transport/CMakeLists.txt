# link.h and server.h alone, for code that runs against a simulated Driver.
add_library(far_transport_interface INTERFACE)
target_link_libraries(far_transport_interface INTERFACE far_base)
far_export_headers(far_transport_interface)
