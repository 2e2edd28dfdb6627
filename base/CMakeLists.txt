find_package(spdlog REQUIRED)

# The part that libfar.so may use: it allocates nothing, throws nothing and needs no libstdc++.
far_library(far_system SOURCES digest.cpp scheduling.cpp size.cpp smaps.cpp unix_socket.cpp userfault.cpp)
add_dependencies(far_system far_layers)
target_compile_options(far_system PRIVATE -fno-exceptions -fno-rtti -ffunction-sections)

far_library(far_base
  SOURCES error.cpp fault_samples.cpp files.cpp host_port.cpp log.cpp machine.cpp mapping.cpp
          service.cpp text.cpp
  USES far_system fmt::fmt)
target_link_libraries(far_base PRIVATE spdlog::spdlog)
target_compile_definitions(far_base PUBLIC FAR_VERSION="${PROJECT_VERSION}")

find_package(CLI11 REQUIRED)
far_library(far_flags SOURCES flags.cpp safeguards.cpp USES far_base)
target_link_libraries(far_flags PRIVATE CLI11::CLI11)
# Flags are read once, and CLI11 compiles several times faster without optimisation.
target_compile_options(far_flags PRIVATE -O0)

far_library(far_tls SOURCES pem.cpp tls_identity.cpp USES far_base OpenSSL::Crypto)

find_library(CIVETWEB civetweb REQUIRED)
find_library(CIVETWEB_CPP civetweb-cpp REQUIRED)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
far_library(far_status SOURCES metrics.cpp status_server.cpp systemd_notifier.cpp
            USES far_base Threads::Threads)
target_link_libraries(far_status
  PRIVATE ${CIVETWEB_CPP} ${CIVETWEB} PkgConfig::PROMETHEUS PkgConfig::SYSTEMD)

pkg_check_modules(GCRYPT REQUIRED IMPORTED_TARGET libgcrypt)
far_library(far_ocb SOURCES ocb.cpp USES far_base)
target_link_libraries(far_ocb PRIVATE PkgConfig::GCRYPT)
